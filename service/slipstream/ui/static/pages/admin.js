// The settings and the people, each list on a page of its own.

import { Audit } from "../admin/audit.js";
import { Connections } from "../admin/connections.js";
import { pools } from "../admin/pools.js";
import { Tokens } from "../admin/tokens.js";
import { Users } from "../admin/users.js";
import { Variables } from "../admin/variables.js";
import { Webhooks } from "../admin/webhooks.js";
import { h } from "../lib/dom.js";
import { linkTo, setTitle } from "../lib/router.js";
import { may, session } from "../lib/session.js";
import { empty, pageHeader, tabs } from "../parts/basics.js";

/** @type {{path: string, label: string, role: Api["Role"], show: () => import("../lib/dom.js").Child}[]} */
export const ADMIN_PAGES = [
  { path: "variables", label: "Variables", role: "operator", show: () => Variables({}) },
  { path: "connections", label: "Connections", role: "admin", show: () => Connections({}) },
  { path: "pools", label: "Pools", role: "viewer", show: pools },
  { path: "webhooks", label: "Webhooks", role: "admin", show: () => Webhooks({}) },
  { path: "users", label: "Users", role: "admin", show: () => Users({}) },
  { path: "tokens", label: "Tokens", role: "viewer", show: () => Tokens({}) },
  { path: "audit", label: "Audit log", role: "admin", show: () => Audit({}) },
];

/** @param {{section: string}} props one of the pages' paths */
export function Admin({ section }) {
  const [{ label, role, show }] = ADMIN_PAGES.filter(({ path }) => path === section);
  const allowed = ADMIN_PAGES.filter((page) => may(page.role));
  setTitle(label);
  return h(
    ".stack.admin-page",
    null,
    pageHeader({ title: "Admin" }),
    tabs(
      "Admin pages",
      allowed.map((page) => [page.label, linkTo([page.path]), page.path === section]),
    ),
    may(role)
      ? show()
      : empty(
          `This page needs the ${role} role.`,
          `You are logged in as ${session.user?.role}. An admin can change that.`,
        ),
  );
}
