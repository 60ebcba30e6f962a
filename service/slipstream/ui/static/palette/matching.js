// How well a name matches what was typed.

import { literally } from "../lib/api.js";

/**
 * Hangul comes apart into its letters, so that a syllable matches while it is still being typed.
 * @param {string} text
 */
const plain = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .replace(/[ᆨ-ᇂ]/g, (final) => AS_INITIALS[final.charCodeAt(0) - "ᆨ".charCodeAt(0)])
    .replace(/[\s_.-]+/g, " ")
    .trim();

/** Each final consonant as it is typed. The input method moves it to the next syllable when a vowel follows. */
const AS_INITIALS =
  "ㄱ ㄲ ㄱㅅ ㄴ ㄴㅈ ㄴㅎ ㄷ ㄹ ㄹㄱ ㄹㅁ ㄹㅂ ㄹㅅ ㄹㅌ ㄹㅍ ㄹㅎ ㅁ ㅂ ㅂㅅ ㅅ ㅆ ㅇ ㅈ ㅊ ㅋ ㅌ ㅍ ㅎ"
    .normalize("NFKD")
    .split(" ");

/**
 * From 0, for no match, to 4, for the very name.
 * @param {string} typed
 * @param {string} name
 */
export function score(typed, name) {
  const [wanted, text] = [plain(typed), plain(name)];
  if (text === wanted) return 4;
  if (text.startsWith(wanted)) return 3;
  const words = wanted.split(" ");
  if (words.every((word) => ` ${text}`.includes(` ${word}`))) return 2;
  return words.every((word) => text.includes(word)) ? 1 : 0;
}

/**
 * As one of the API's patterns: the words in order, less a last syllable that may be unfinished.
 * @param {string} typed
 * @param {boolean} isComposing
 */
export function asPattern(typed, isComposing) {
  const settled = isComposing ? typed.replace(/\p{Script=Hangul}$/u, "") : typed;
  return literally(settled.trim()).replace(/\s+/g, "%");
}
