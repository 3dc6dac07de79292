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

/** Leaves unchanged text alone, so that a selection in it survives. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function copyButton(label, getText) {
  const button = element("button.quiet", { type: "button" }, label);
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(getText());
      button.textContent = "Copied";
    } catch {
      button.textContent = "The browser refused to copy";
    }
    setTimeout(() => (button.textContent = label), 1500);
  };
  return button;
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
    if (following) scroller.scrollTop = scroller.scrollHeight;
  }).observe(content);
  return () => (following = true);
}

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}
