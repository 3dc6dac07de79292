// The Markdown that models write, as DOM nodes. HTML stays text, and images become links.

import { copyButton, element, patch } from "./dom.js";

const DEEPEST = 12;
const FENCE = /^( *)(`{3,}(?!.*`)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[-:| ]+$/;

// A bare link may have parentheses in pairs, and any punctuation that is not its last character.
// Chinese has no spaces to end one, so its letters belong to it only right after a "/", "=" or "#".
const LETTERS =
  /[\w/=]|[\u00c0-\u1fff]|(?<=[/=#_(])[\u3040-\u9fff\uac00-\ud7af]{1,200}(?![\u3040-\u9fff\uac00-\ud7af])/
    .source;
const IN_LINK = `${LETTERS}|[-.~:?#@!$&+,;%]`;
const PAIR = `\\((?:${IN_LINK}){0,200}\\)`;
const BARE_LINK = new RegExp(`(?<url>https?://(?:${IN_LINK}|${PAIR}){0,2000}(?:${LETTERS}|${PAIR}))`);

// Spans are bounded, so that unclosed marks cannot make a long line quadratic.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,1000}?)\k<ticks>/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<href>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    BARE_LINK,
    /\*\*(?<strong>\S.{0,1000}?)(?<!\s)\*\*(?!\*)/,
    /\b__(?<strongLow>\S.{0,1000}?)__\b/,
    /\*(?<em>(?:[^\s*`]|`[^`]{1,200}`)(?:[^*`]|`[^`]{1,200}`|\*\*[^*]{1,200}\*\*){0,1000}?)(?<!\s)\*(?!\*)/,
    /\b_(?<emLow>[^\s_].{0,1000}?)_\b/,
    /~~(?<del>\S.{0,1000}?)~~/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

/** Text that grows. Only the blocks that can still change are read again. */
export class Markdown {
  node = element("div.markdown");
  #open = "";
  #closed = 0;

  append(text) {
    this.#open += text;
  }

  draw() {
    const lines = this.#open.split(/\r?\n/);
    const found = blocks(lines, 0);
    patch(
      this.node,
      found.map(({ node }) => node),
      this.#closed,
    );
    // A half-written line may yet turn out to belong to the block before it.
    const open = found.slice(-2);
    this.#closed += found.length - open.length;
    this.#open = lines.slice(open[0]?.start).join("\n");
  }
}

export function codeBlock(text, language) {
  const code = element("pre", { tabIndex: 0 }, text);
  const copy = copyButton("Copy", () => code.textContent); // which may have grown since
  return element("figure.code", element("figcaption", element("span", language), copy), code);
}

function blocks(lines, depth) {
  const found = [];
  for (let start = 0; start < lines.length;) {
    if (!lines[start].trim()) {
      start++;
      continue;
    }
    const read = (depth < DEEPEST && readerFor(lines, start)) || paragraph;
    const [node, end] = read(lines, start, depth);
    found.push({ node, start });
    start = end;
  }
  return found;
}

/** Each reader returns a node, and the index of the first line that it left unread. */
function readerFor(lines, at) {
  const line = lines[at];
  if (FENCE.test(line)) return fence;
  if (HEADING.test(line)) return heading;
  if (RULE.test(line)) return () => [element("hr"), at + 1];
  if (QUOTE.test(line)) return quote;
  if (ITEM.test(line)) return list;
  if (line.includes("|") && TABLE_RULE.test(lines[at + 1] ?? "")) return table;
}

function skip(lines, at, belongs) {
  while (at < lines.length && belongs(lines[at], at)) at++;
  return at;
}

function nested(lines, depth) {
  return blocks(lines, depth + 1).map(({ node }) => node);
}

function indentOf(line) {
  return line.length - line.trimStart().length;
}

function spaced(line) {
  return line.replace(/^\t+/, (tabs) => "    ".repeat(tabs.length));
}

function outdent(line, width) {
  return line.slice(Math.min(width, indentOf(line)));
}

function paragraph(lines, start) {
  const end = skip(lines, start + 1, (line, at) => line.trim() && !readerFor(lines, at));
  return [element("p", inline(lines.slice(start, end).join("\n"))), end];
}

function heading(lines, start) {
  const [, marks, text] = HEADING.exec(lines[start]);
  return [element(`h${Math.min(marks.length + 1, 6)}`, inline(text)), start + 1];
}

function fence(lines, start) {
  const [, indent, marks, language] = FENCE.exec(lines[start]);
  const closes = (line) =>
    indentOf(line) < indent.length + 4 && line.trim().startsWith(marks) && /^[`~]+$/.test(line.trim());
  const end = skip(lines, start + 1, (line) => !closes(line));
  const code = lines.slice(start + 1, end).map((line) => outdent(line, indent.length));
  return [codeBlock(code.join("\n"), language), end + 1];
}

function quote(lines, start, depth) {
  const end = skip(lines, start, (line) => QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return [element("blockquote", nested(inner, depth)), end];
}

function list(lines, start, depth) {
  const [, indent, number] = ITEM.exec(lines[start]);
  const node = number ? element("ol", { start: Number(number) }) : element("ul");
  const inside = (line) => !line.trim() || indentOf(spaced(line)) > indent.length + 1;
  let item;
  while ((item = ITEM.exec(lines[start] ?? "")) && !item[2] === !number) {
    const width = item[0].length;
    const end = skip(lines, start + 1, inside);
    const rest = lines.slice(start + 1, end).map((line) => outdent(spaced(line), width));
    node.append(element("li", nested([lines[start].slice(width), ...rest], depth)));
    start = end;
  }
  return [node, start];
}

function table(lines, start) {
  const end = skip(lines, start + 2, (line) => line.includes("|"));
  const [head, rule, ...body] = lines.slice(start, end).map((line) => {
    const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "");
    return cells.split(/(?<!\\)\|/).map((cell) => cell.trim());
  });
  const align = rule.map((cell) => (cell.endsWith(":") ? (cell[0] === ":" ? ".center" : ".right") : ""));
  const row = (tag, cells) =>
    element(
      "tr",
      cells.map((cell, column) => element(tag + (align[column] ?? ""), inline(cell))),
    );
  const rows = element(
    "tbody",
    body.map((cells) => row("td", cells)),
  );
  return [element("div.table", element("table", element("thead", row("th", head)), rows)), end];
}

function inline(text, depth = 0) {
  if (depth > DEEPEST) return [text];
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(at, match.index), span(match[0], match.groups, depth + 1));
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}

function span(source, { escaped, code, label, href, url, del, ...marks }, depth) {
  if (escaped) return escaped;
  if (code) return element("code", code);
  if (url) return link(url, url);
  if (href) return /^(https?:\/\/|mailto:)/i.test(href) ? link(href, inline(label || href, depth)) : source;
  if (del) return element("del", inline(del, depth));
  const strong = marks.strong ?? marks.strongLow;
  return element(strong ? "strong" : "em", inline(strong ?? marks.em ?? marks.emLow, depth));
}

function link(href, content) {
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, content);
}
