import { ApiError, call } from "../lib/api.js";
import { component, h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { setTitle } from "../lib/router.js";
import { button, notice } from "../parts/basics.js";
import { bound, field } from "../parts/forms.js";
import { logo } from "../parts/frame.js";

/** It is shown at whatever address was asked for, which then loads again. */
export const Login = component(() => {
  const login = { username: "", password: "" };
  let problem = "";
  setTitle("Log in");

  async function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    try {
      await call("post", "/auth/login", {}, login);
      location.reload();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      problem = sentence(error.message);
    }
  }

  const focus = (/** @type {HTMLElement} */ input) => input.focus();
  return () =>
    h(
      "main.login",
      null,
      h(
        "form.card.padded.stack",
        { onsubmit },
        h(".brand", null, logo(), h("h1", null, "Slipstream")),
        field(
          "Username",
          h("input", {
            ...bound(login, "username"),
            required: true,
            autocomplete: "username",
            autocapitalize: "none",
            ref: focus,
          }),
        ),
        field(
          "Password",
          h("input", {
            ...bound(login, "password"),
            required: true,
            type: "password",
            autocomplete: "current-password",
          }),
        ),
        problem && notice("error", problem),
        button("Log in", { type: "submit", class: "primary" }),
      ),
      h(
        "p.hint",
        null,
        "The first user is admin. Unless you set its password, the server printed one at its first start.",
      ),
    );
});
