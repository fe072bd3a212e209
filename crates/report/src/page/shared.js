// What both pages use: their data, elements, colours, keys and the address.

const $ = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const count = (number, noun) => `${number.toLocaleString("en", { maximumFractionDigits: 18 })} ${noun}${number === 1 ? "" : "s"}`;
const byText = new Intl.Collator("en", { numeric: true }).compare;

async function unpacked() {
  const text = atob($("data").textContent), packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// Children may be elements or texts, in lists or not. A text is never taken for markup.
function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) parent.append(child);
  return parent;
}

const element = (tag, properties, ...children) => fill(Object.assign(document.createElement(tag), properties), children);
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// From a hue and a saturation to a colour that carries the theme's text.
function palette() {
  const lightness = +theme("lightness"), calm = lightness < 50 ? 0.75 : 1;
  return ([hue, saturation]) => `hsl(${hue} ${saturation * calm}% ${lightness}%)`;
}

const swatch = (tint) => element("i", { className: "swatch", style: `background: ${palette()(tint)}` });

// Follows the system, and returns a function that switches.
function followTheme(repaint) {
  const system = matchMedia("(prefers-color-scheme: dark)"), classes = document.documentElement.classList;
  classes.toggle("dark", system.matches);
  system.onchange = () => (classes.toggle("dark", system.matches), repaint());
  return () => (classes.toggle("dark"), repaint());
}

// A pen that draws sharply in CSS pixels, and the canvas's width.
function context(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth, pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return [pen, width];
}

// `keys` has an action for each key that no field or button needs.
function listenForKeys(keys) {
  $("keys").onclick = () => $("keys").close();
  document.onkeydown = (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || $("keys").open) return;
    const isNeeded = event.target.matches("input") || (event.key === "Enter" && event.target.matches("button, summary"));
    const isMenus = event.target.matches("select") && /^(Arrow|Enter)/.test(event.key);
    if (isNeeded || isMenus || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    keys[event.key]();
  };
}

// The address holds the view, so that it can be sent, reloaded and gone back to.
const address = {
  read: () => new URLSearchParams(location.hash.slice(1)),
  write(fields, replaces) {
    const hash = new URLSearchParams(fields).toString();
    if (hash === address.read().toString()) return;
    try {
      history[replaces ? "replaceState" : "pushState"](null, "", `#${hash}`);
    } catch {
      // A preview in a sandbox has no history of its own.
    }
  },
  follow: (show) => addEventListener("popstate", show),
};

