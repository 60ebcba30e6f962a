"""Encrypts, decrypts and fingerprints values with the secret key, which is a Fernet key."""

import hmac
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode

from cryptography.fernet import Fernet, InvalidToken


class Cipher:
    def __init__(self, key: bytes) -> None:
        self._fernet = Fernet(key)
        self._hashing_key = hmac.digest(key, b"slipstream fingerprints", "sha256")
        self.key_id = hmac.digest(key, b"slipstream key id", "sha256")[:8].hex()

    def fingerprint(self, text: str) -> str:
        """A keyed hash of the text. Without the key, nobody can test guesses against it."""
        return hmac.digest(self._hashing_key, text.encode(errors="surrogatepass"), "sha256")[:16].hex()

    def seal(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def unseal(self, text: str) -> str | None:
        """Decrypt the text, or return None if it was encrypted with another key."""
        try:
            return self._fernet.decrypt(text).decode()
        except (InvalidToken, ValueError):  # the latter for text that is not ASCII
            return None

    def seal_file(self, content: bytes) -> bytes:
        """Postgres cannot compress what is encrypted, so this compresses first, and leaves out the Base64."""
        return urlsafe_b64decode(self._fernet.encrypt(zlib.compress(content, level=1)))

    def unseal_file(self, sealed: bytes) -> bytes:
        return zlib.decompress(self._fernet.decrypt(urlsafe_b64encode(sealed)))
