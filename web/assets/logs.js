// Streams an app's output into the page's log. It is only ever text.

/** @typedef {{task: string | null, kind: "out" | "err" | "note", text: string}} Piece */
/** @typedef {(path: string, options: RequestInit) => Promise<Response>} Call */

/** Older output is dropped. */
const PIECES = 1000;
const CHARACTERS = 300_000;
const RETRY_MS = 3000;
// eslint-disable-next-line no-control-regex -- A terminal's colours and cursor movements.
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** @type {{view: HTMLElement, source: string, stop: AbortController} | undefined} */
let open;

/**
 * Follows the log that `view` names, and no other.
 * @param {HTMLElement | null} view
 * @param {Call} call
 */
export function follow(view, call) {
  const source = view?.dataset.log;
  if (open?.view === view && open.source === source) return;
  open?.stop.abort();
  open = view && source ? { view, source, stop: new AbortController() } : undefined;
  if (!open) return;
  const own = open;
  own.view.replaceChildren();
  call(own.source, { signal: own.stop.signal })
    .then((response) => read(response, own.view))
    .catch((/** @type {Error} */ error) => {
      if (own !== open) return;
      append(own.view, [{ task: null, kind: "note", text: error.message }]);
      // The page's next update then starts it anew.
      setTimeout(() => own === open && (open = undefined), RETRY_MS);
    });
}

/**
 * @param {Response} response
 * @param {HTMLElement} view
 */
async function read(response, view) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; (chunk = await reader?.read()) && !chunk.done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    append(view, lines.map((line) => JSON.parse(line)));
  }
}

/**
 * @param {HTMLElement} view
 * @param {Piece[]} pieces
 */
function append(view, pieces) {
  const atEnd = view.scrollTop + view.clientHeight >= view.scrollHeight - 24;
  for (const { task, kind, text } of pieces) {
    const [last, label] = [view.lastElementChild, task ?? ""];
    const plain = text.replace(ESCAPES, "");
    const goesOn = label && last?.className === kind && last.getAttribute("data-task") === label;
    if (goesOn && !last.textContent.endsWith("\n")) {
      last.textContent = (last.textContent + plain).slice(-CHARACTERS);
    } else {
      const line = Object.assign(document.createElement("div"), { className: kind });
      line.textContent = plain;
      line.dataset.task = label;
      view.append(line);
    }
  }
  let size = view.textContent.length;
  for (let count = view.childElementCount; count > (size > CHARACTERS ? 1 : PIECES); count--) {
    size -= view.firstElementChild?.textContent.length ?? 0;
    view.firstElementChild?.remove();
  }
  if (atEnd) view.scrollTop = view.scrollHeight;
}
