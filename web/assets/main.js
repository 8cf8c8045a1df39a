// Signs in, fetches the page that the address names, and keeps it up to date.

import { follow } from "./logs.js";
import { morph } from "./morph.js";

const REFRESH_MS = 2000;
const SIGN_IN_CODE = /^#[0-9a-f]{32}$/;

/** @type {(id: string) => HTMLElement} */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const page = element("page");
const live = element("live");

let paused = false;
let timer = 0;
let loading = new AbortController();

/** An answer that is not a success. */
class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} text
   */
  constructor(status, text) {
    super(text.trim());
    this.status = status;
  }
}

/** @type {import("./logs.js").Call} */
async function call(path, options) {
  const headers = { authorization: `Bearer ${localStorage.getItem("session")}` };
  const response = await fetch(path, { ...options, headers });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

/** @type {(error: unknown) => string} */
function describe(error) {
  const text = error instanceof Refusal ? error.message : "this ResourceManager does not answer";
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}

/** @param {string} text Empty for nothing. */
function warn(text) {
  Object.assign(element("alert"), { textContent: text, hidden: !text });
}

/** @param {"Live" | "Paused" | "Reconnecting"} state */
function showState(state) {
  Object.assign(live, { textContent: state, className: state.toLowerCase() });
}

/** @param {ParentNode} content */
function show(content) {
  morph(page, content);
  document.title = `${page.querySelector("h1")?.textContent ?? ""} · clew`;
  const section = `/${location.pathname.split("/")[1]}`.replace("/cluster", "/");
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === section ? "page" : null;
  }
  const signOut = element("sign-out");
  signOut.textContent = `Sign out ${localStorage.getItem("user")}`;
  signOut.hidden = live.hidden = !localStorage.getItem("session");
  follow(page.querySelector("[data-log]"), call);
}

/**
 * What the server rendered, and escaped. The content security policy would run no script of it.
 * @param {string} html
 * @returns {DocumentFragment}
 */
function parse(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

async function refresh() {
  clearTimeout(timer);
  loading.abort();
  if (!localStorage.getItem("session")) return show(parse(element("signed-out").innerHTML));
  // A browser has few connections to one host, so a tab that nobody sees gives its own back.
  if (document.hidden && page.childElementCount > 1) return follow(null, call);
  const { signal } = (loading = new AbortController());
  try {
    const path = location.pathname === "/" ? "/cluster" : location.pathname;
    show(parse(await (await call(`/view${path}${location.search}`, { signal })).text()));
    if (live.className === "reconnecting") warn("");
    showState(paused ? "Paused" : "Live");
  } catch (error) {
    if (signal.aborted) return;
    const status = error instanceof Refusal ? error.status : 503;
    if (status === 401) return signOut(describe(error));
    if ([400, 403, 404].includes(status)) {
      const content = parse('<section class="welcome"><h1>Nothing to show</h1><p></p></section>');
      content.querySelector("p")?.append(describe(error));
      show(content);
    } else {
      warn(`${describe(error)} What you see may be out of date.`);
      showState("Reconnecting");
    }
  }
  if (!paused) timer = setTimeout(refresh, REFRESH_MS);
}

/** @param {string} why */
function signOut(why) {
  localStorage.removeItem("session");
  warn(why);
  void refresh();
}

async function signIn() {
  if (SIGN_IN_CODE.test(location.hash)) {
    const body = location.hash.slice(1);
    history.replaceState(null, "", location.pathname);
    try {
      const { session, user } = await (await call("/api/sign-in", { method: "POST", body })).json();
      localStorage.setItem("user", user);
      localStorage.setItem("session", session);
      warn("");
    } catch (error) {
      warn(describe(error));
    }
  }
  await refresh();
}

/** @param {URL} url */
async function go(url) {
  const moves = url.pathname !== location.pathname;
  history.pushState(null, "", url);
  warn("");
  await refresh();
  if (url.hash) {
    document.getElementById(url.hash.slice(1))?.scrollIntoView({ block: "nearest" });
  } else if (moves) {
    page.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

/**
 * @param {string} question
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
function ask(question, verb) {
  const dialog = /** @type {HTMLDialogElement} */ (element("confirm"));
  element("question").textContent = question;
  element("yes").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/** @param {HTMLElement} button Its answer, if any, is an address to go to. */
async function act(button) {
  const { post = "", confirm } = button.dataset;
  if (confirm && !(await ask(confirm, button.textContent))) return;
  try {
    const address = await (await call(post, { method: "POST" })).text();
    if (address) return location.assign(address);
    warn("");
  } catch (error) {
    warn(describe(error));
  }
  await refresh();
}

document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target).closest("a[href^='/'], [data-post]");
  if (target instanceof HTMLButtonElement) return void act(target);
  const plain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (target && plain) {
    event.preventDefault();
    void go(new URL(target.getAttribute("href") ?? "", location.href));
  }
});

page.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const url = new URL(form.action);
  for (const [name, value] of new FormData(form)) {
    if (value) url.searchParams.set(name, String(value));
  }
  void go(url);
});

live.addEventListener("click", () => {
  paused = !paused;
  void refresh();
});

element("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (dataset.theme = dark ? "light" : "dark"));
});

element("sign-out").addEventListener("click", () => signOut(""));
document.addEventListener("visibilitychange", () => paused || refresh());
// This also fires when a sign-in link is pasted into a tab that shows the first page.
addEventListener("popstate", signIn);
addEventListener("storage", refresh);

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
void signIn();
