// Strings given to these functions only ever become text nodes.

export const $ = (id) => document.getElementById(id);

/** `element("p.note", {hidden: true}, "text", node)`. The properties are optional. */
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

export function quietButton(label, onclick) {
  return element("button.quiet", { type: "button", onclick }, label);
}

export function copyButton(label, getText) {
  const button = quietButton(label, async () => {
    try {
      await navigator.clipboard.writeText(getText());
      button.textContent = "Copied";
    } catch {
      button.textContent = "The browser refused to copy";
    }
    setTimeout(() => (button.textContent = label), 1500);
  });
  return button;
}

/**
 * Makes `parent`'s children, from the one at `from`, look like `fresh`. Nodes that can stay do,
 * with their handlers, so that the reader's selection, focus and scrolling survive.
 */
export function patch(parent, fresh, from = 0) {
  let old = parent.childNodes[from];
  for (const node of fresh) {
    const next = old?.nextSibling;
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Text) patchText(old, node.data);
    else if (!old.isEqualNode(node)) patchElement(old, node);
    old = next;
  }
  while (parent.childNodes.length > from + fresh.length) parent.lastChild.remove();
}

function patchElement(old, node) {
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    if (name === "style")
      old.style.cssText = node.style.cssText; // the policy forbids the attribute
    else if (node.hasAttribute(name)) old.setAttribute(name, node.getAttribute(name));
    else old.removeAttribute(name);
  }
  node.normalize();
  old.normalize();
  patch(old, [...node.childNodes]);
}

function patchText(node, text) {
  const old = node.data;
  let same = text.startsWith(old) ? old.length : 0;
  while (same < old.length && old[same] === text[same]) same++;
  if (old !== text) node.replaceData(same, old.length - same, text.slice(same));
}

export function setText(node, text) {
  patch(node, text ? [new Text(text)] : []);
}

/** Makes `nodes` the children of `parent`, without moving those that are in place. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

/** For a node that is about to go. */
export function passFocus(node, heir) {
  if (node.contains(document.activeElement)) heir.focus({ preventScroll: true });
}

/** A function that has `draw` called before the next frame, once however often it is called. */
export function onceAFrame(draw) {
  let frame = 0;
  return () => {
    frame ||= requestAnimationFrame(() => {
      frame = 0;
      draw();
    });
  };
}

/** Keeps `scroller` at its end as `content` grows, until the reader scrolls up. */
export function followEnd(scroller, content) {
  let following = true;
  let top = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
    following = atEnd || (following && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  });
  scroller.addEventListener("click", (event) => {
    if (event.target.closest("summary")) following = false; // what unfolds should stay in view
  });
  new ResizeObserver(() => {
    const isSelecting = !getSelection().isCollapsed && content.contains(getSelection().anchorNode);
    if (following && !isSelecting) scroller.scrollTop = scroller.scrollHeight;
  }).observe(content);
  return () => {
    following = true;
    scroller.scrollTop = scroller.scrollHeight;
  };
}

/** A double click or a held Enter is one action, whatever has moved under it since the first. */
export function ignoreRepeats() {
  const ignore = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  const ifRepeated = (event) => event.detail > 1 && event.target.closest("button, a") && ignore(event);
  addEventListener("click", ifRepeated, true);
  addEventListener(
    "keydown",
    (event) => event.repeat && event.key === "Enter" && !event.shiftKey && ignore(event),
    true,
  );
}

/** In a text area, Enter submits its form and Shift+Enter breaks the line. */
export function submitOnEnter(box, onEscape) {
  box.onkeydown = (event) => {
    // Safari ends the composition before the Enter that confirms it, but still reports 229.
    if (event.isComposing || event.keyCode === 229) return;
    if (event.key === "Escape") onEscape();
    if (event.key === "Enter" && !event.shiftKey) {
      event.preventDefault();
      box.form.requestSubmit();
    }
  };
}

export function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    action();
  };
  return form;
}
