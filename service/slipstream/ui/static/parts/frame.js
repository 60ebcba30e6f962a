// What surrounds every page.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { connection } from "../lib/events.js";
import { zoneName } from "../lib/format.js";
import { linkTo, segments } from "../lib/router.js";
import { may, prefer, preferences, session } from "../lib/session.js";
import { ADMIN_PAGES } from "../pages/admin.js";
import { openPalette } from "../palette/dialog.js";
import { button, tabs } from "./basics.js";
import { icon } from "./icons.js";
import { menu, menuItem } from "./menus.js";

export const logo = () => h("img.logo", { src: new URL("../icon.svg", import.meta.url).href, alt: "" });

/**
 * @template {"theme" | "zone"} N
 * @param {string} label
 * @param {N} name
 * @param {[value: (typeof preferences)[N], label: string][]} options
 */
function preference(label, name, options) {
  const buttons = options.map(([value, text]) =>
    h(
      "button",
      { "aria-pressed": preferences[name] === value, onclick: () => prefer({ [name]: value }) },
      text,
    ),
  );
  return h(".preference.stays", { role: "group", "aria-label": label }, label, h(".segments", null, buttons));
}

async function logOut() {
  await call("post", "/auth/logout");
  location.assign(linkTo([]));
}

function topBar() {
  const [section = "dags"] = segments();
  const admin = ADMIN_PAGES.filter((page) => may(page.role));
  return h(
    "header.top-bar",
    null,
    h(
      "a.brand",
      { href: linkTo([]), "aria-label": "Slipstream" },
      logo(),
      h("span.wide", null, "Slipstream"),
    ),
    tabs("Sections", [
      ["DAGs", linkTo([]), section === "dags"],
      ["Assets", linkTo(["assets"]), section === "assets"],
      ["Admin", linkTo([admin[0].path]), admin.some((page) => page.path === section)],
      ["Health", linkTo(["status"]), section === "status"],
    ]),
    h(
      "button.button.go-to",
      { onclick: openPalette, "aria-label": "Go to…", "aria-keyshortcuts": "Control+K Meta+K" },
      icon("search"),
      h("span.wide", null, "Go to…"),
      h("kbd.wide", null, navigator.platform.startsWith("Mac") ? "⌘K" : "Ctrl K"),
    ),
    button(zoneName(), {
      icon: "clock",
      class: "quiet wide",
      title: "Show times in UTC or in local time",
      onclick: () => prefer({ zone: preferences.zone === "UTC" ? "local" : "UTC" }),
    }),
    menu(
      [icon("person"), h("span.username", null, session.user?.username)],
      h("p.muted", null, `Logged in as ${session.user?.role}`),
      preference("Theme", "theme", [
        ["auto", "Auto"],
        ["light", "Light"],
        ["dark", "Dark"],
      ]),
      preference("Times", "zone", [
        ["UTC", "UTC"],
        ["local", "Local"],
      ]),
      h("a", { href: linkTo(["tokens"]) }, "Password and tokens"),
      menuItem("Log out", logOut),
    ),
  );
}

/** @param {import("../lib/dom.js").Child} page */
export function frame(page) {
  const trouble = connection.isLost
    ? "Connection lost. What you see may be out of date. Reconnecting…"
    : connection.health?.condition === "no_database" &&
      "The server has lost its database. What you see may be out of date.";
  return [
    h("a.skip", { href: "#main" }, "Skip to the content"),
    topBar(),
    h(".connection", { role: "status" }, trouble && [icon("warning"), trouble]),
    h("main", { id: "main", tabindex: -1 }, page),
  ];
}
