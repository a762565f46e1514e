/** Signing in, and choosing the view from the URL's fragment, which never reaches a server. */
import { ApiError, forgetToken, hasToken, remove, resumeSession, signIn } from "./api.js";
import { artifactsView, artifactView } from "./artifacts.js";
import { compareView } from "./compare.js";
import { box, button, card, failure, faint, field, fill, form, h } from "./dom.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { referenceView } from "./reference.js";
import { startView } from "./start.js";

/**
 * By the fragment's first part: the view for that alone, and the one for more.
 * @type {Map<string, View[]>}
 */
const VIEWS = new Map([
  ["start", [startView]],
  ["jobs", [jobsView, jobView]],
  ["older", [jobsView]],
  ["compare", [compareView]],
  ["artifacts", [artifactsView, artifactView]],
  ["api", [referenceView]],
]);

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const signOut = /** @type {HTMLElement} */ (document.getElementById("sign-out"));
let leaving = new AbortController();
let hasSession = false;

/** @param {unknown} [error] */
function askForToken(error) {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const help =
    "It is in the file “token” in the server's data folder, unless the server was given one. This browser keeps it until you sign out.";
  const status = h("div", {}, error !== undefined && failure(error));
  const enter = () => signIn(input.value.trim()).then(route);
  fill(
    main,
    card(
      "Sign in",
      form(
        status,
        enter,
        field("Token", input, help),
        box("row", h("button", { class: "primary" }, "Sign in")),
      ),
    ),
  );
  signOut.hidden = true;
  input.focus();
}

/** @param {AbortSignal} signal */
async function show(signal) {
  const linked = location.hash.match(/^#token=(.*)/);
  if (linked) {
    history.replaceState(null, "", "#/start");
    await signIn(decodeURIComponent(linked[1]));
  }
  if (!hasToken()) return askForToken();
  if (!hasSession) await resumeSession();
  hasSession = true;
  signOut.hidden = false;
  const [, name = "start", ...parts] = location.hash.split("/").map(decodeURIComponent);
  const views = VIEWS.get(name) ?? [startView];
  for (const each of document.querySelectorAll("header nav a"))
    if (each.getAttribute("href") === `#/${name}`) each.setAttribute("aria-current", "page");
    else each.removeAttribute("aria-current");
  const content = await (parts.length > 0 ? views[views.length - 1] : views[0])(parts, signal);
  if (signal.aborted) return;
  fill(main, box("stack", content));
  document.title = `${main.querySelector("h1")?.textContent} · quantd`;
  main.focus({ preventScroll: true });
}

async function route() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  fill(main, faint("Loading…"));
  try {
    await show(signal);
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof ApiError && error.status === 401) return askForToken(error);
    fill(main, failure(error), button("Try again", route));
  }
}

signOut.addEventListener("click", async () => {
  await remove("/v1/session").finally(forgetToken);
  hasSession = false;
  route();
});
addEventListener("hashchange", route);
// Plots are painted in the scheme's colours. The start view has none, and may hold the user's typing.
matchMedia("(prefers-color-scheme: dark)").addEventListener(
  "change",
  () => main.querySelector("canvas") && route(),
);
route();
