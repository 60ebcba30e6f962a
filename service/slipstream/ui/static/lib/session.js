// Who is logged in, and their preferences.

/** @typedef {Api["Role"]} Role */
/** @type {{root: string, user: {username: string, role: Role} | null, lastEvent: number | null}} */
export const session = JSON.parse(
  document.querySelector("meta[name=slipstream]")?.getAttribute("content") ?? "",
);

const ROLES = ["viewer", "operator", "admin"];

/** @param {Role} role */
export const may = (role) => ROLES.indexOf(session.user?.role ?? "") >= ROLES.indexOf(role);

/** @type {{theme: "auto" | "light" | "dark", zone: "UTC" | "local", [name: string]: unknown}} */
export const preferences = { theme: "auto", zone: "UTC", ...JSON.parse(localStorage.slipstream ?? "{}") };

/** @param {Partial<typeof preferences>} changes */
export function prefer(changes) {
  localStorage.slipstream = JSON.stringify(Object.assign(preferences, changes));
  document.documentElement.dataset.theme = preferences.theme;
}
