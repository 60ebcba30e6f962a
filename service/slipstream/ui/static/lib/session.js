// Who is logged in, and their preferences.

/** @typedef {Api["Role"]} Role */
/** @type {{root: string, user: {username: string, role: Role} | null, lastEvent: number | null}} */
export const session = JSON.parse(
  document.querySelector("meta[name=slipstream]")?.getAttribute("content") ?? "",
);

const ROLES = ["viewer", "operator", "admin"];

/** @param {Role} role */
export const may = (role) => ROLES.indexOf(session.user?.role ?? "") >= ROLES.indexOf(role);

const stored = () => JSON.parse(localStorage.slipstream ?? "{}");

/** @type {{theme: "auto" | "light" | "dark", zone: "UTC" | "local", [name: string]: unknown}} */
export const preferences = { theme: "auto", zone: "UTC", ...stored() };

/** @param {Partial<typeof preferences>} changes */
export function prefer(changes) {
  Object.assign(preferences, changes);
  localStorage.slipstream = JSON.stringify({ ...stored(), ...changes }); // another tab may have set others
  document.documentElement.dataset.theme = preferences.theme;
}
