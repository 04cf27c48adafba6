// Makes a click act once, and on what the person aimed at. It covers every button on the page.
//
// For a moment after a click, and after a button has moved in under the pointer, a small invisible
// cover lies under the pointer and takes further clicks. The rest of the page stays usable.
// A button with `data-repeats`, such as "Add one", may be clicked as fast as one likes.

/** The longest pause that systems count as a double click by default. */
const PAUSE_MILLISECONDS = 500;
/** For a button that has taken the place of one like it, as the next row's Approve does. */
const TWIN_MILLISECONDS = 2000;
const BUTTONS = "button, .button";

const cover = Object.assign(document.createElement("div"), { className: "click-cover" });
let uncovering: ReturnType<typeof setTimeout> | undefined;
let pointer: { x: number; y: number } | undefined;
let aimedAt: { button?: Element | null; label?: string | null } = {};
let clicked: typeof aimedAt = {};
let pressed: { button: Element; time: number } | undefined;

export function guardClicks() {
  addEventListener("pointerover", follow, true);
  addEventListener("pointermove", follow, true);
  addEventListener("click", guard, true);
  addEventListener("keydown", ignoreHeldEnter, true);
  addEventListener("input", () => (pressed = undefined), true);
  // These would move the focus, or close a dialog as a click outside it does.
  for (const type of ["pointerdown", "mousedown", "click"]) cover.addEventListener(type, swallow);
  const changes = { subtree: true, childList: true, characterData: true };
  new MutationObserver(() => aim() && coverNewButton()).observe(document.body, changes);
}

function follow({ clientX: x, clientY: y }: MouseEvent) {
  pointer = { x, y };
  aim();
}

/** Notes the button under the pointer, and says whether it is a new one. */
function aim() {
  const top = pointer && document.elementsFromPoint(pointer.x, pointer.y).find((e) => e !== cover);
  const [before, button] = [aimedAt, top?.closest(BUTTONS)];
  aimedAt = { button, label: button?.textContent };
  return Boolean(button) && (button !== before.button || aimedAt.label !== before.label);
}

function guard(event: MouseEvent) {
  const button = (event.target as Element).closest?.(BUTTONS);
  if (!button || button.hasAttribute("data-repeats")) return;
  if (event.detail > 0) {
    follow(event);
    clicked = aimedAt;
    return coverPointer(PAUSE_MILLISECONDS);
  }
  // The click came from a key.
  if (pressed?.button === button && event.timeStamp - pressed.time < PAUSE_MILLISECONDS)
    swallow(event);
  pressed = { button, time: event.timeStamp };
}

function ignoreHeldEnter(event: KeyboardEvent) {
  const acts = (event.target as Element).matches?.(`input, ${BUTTONS}`);
  if (acts && event.repeat && event.key === "Enter") swallow(event);
}

function coverNewButton() {
  const isTwin = aimedAt.button !== clicked.button && aimedAt.label === clicked.label;
  coverPointer(isTwin ? TWIN_MILLISECONDS : PAUSE_MILLISECONDS);
}

function coverPointer(milliseconds: number) {
  Object.assign(cover.style, { left: `${pointer?.x}px`, top: `${pointer?.y}px` });
  if (!cover.isConnected) document.body.append(cover);
  clearTimeout(uncovering);
  uncovering = setTimeout(() => cover.remove(), milliseconds);
}

function swallow(event: Event) {
  event.preventDefault();
  event.stopPropagation();
}
