// Views are functions from state to a tree of plain objects, and this keeps the document equal to that tree.
// Text only ever becomes text nodes and attribute values, so nothing that a user wrote can become markup.

/** @typedef {{key?: string | number, ref?: (element: any) => void, [name: string]: any}} Props */
/** @typedef {{tag: string, props: Props, children: Tree[], key?: string | number}} ElementTree */
/** @typedef {{setUp: SetUp<any>, props: any, key?: string | number}} ComponentTree */
/** @typedef {ElementTree | ComponentTree | string} Tree */
/** @typedef {Tree | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/**
 * @template P
 * @typedef {{props: P, onRemove: (cleanUp: () => void) => void}} Self
 */
/**
 * @template P
 * @typedef {(self: Self<P>) => () => Child} SetUp
 */
/**
 * @typedef {object} Mounted
 * @property {Tree} tree
 * @property {ChildNode} node
 * @property {Mounted[]} children
 * @property {{self: Self<any>, render: () => Child, cleanUps: (() => void)[]}} [state]
 */

const SVG = "http://www.w3.org/2000/svg";
const LIVE_PROPERTIES = ["value", "checked"];
/** @type {WeakMap<EventTarget, Props>} */
const propsOf = new WeakMap();
/** @type {(() => void)[]} */
let afterwards = [];
let draw = () => {};
let isDrawDue = false;

/**
 * An element. `selector` is a tag with classes, such as "a.button.small".
 * A prop is an attribute, except for `key`, `ref` (called once the element is in the document), `style`
 * (an object) and handlers such as `onclick`, after each of which the page is drawn again.
 * @param {string} selector
 * @param {Props | null} [props]
 * @param {Child[]} children
 * @returns {ElementTree}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const all = classes.length ? { ...props, class: [...classes, props?.class || ""].join(" ").trim() } : props;
  return { tag: tag || "div", props: all ?? {}, children: flatten(children), key: props?.key };
}

/**
 * A part with state of its own. `setUp` runs once and returns the function that draws one element.
 * It starts afresh when its `key` changes. Drawing the same tree object again costs nothing, and also skips
 * the components within it.
 * @template P
 * @param {SetUp<P>} setUp
 * @returns {(props: P & {key?: string | number}) => ComponentTree}
 */
export function component(setUp) {
  return (props) => ({ setUp, props, key: props.key });
}

/**
 * @param {HTMLElement} root
 * @param {() => Child} render
 */
export function start(root, render) {
  /** @type {Mounted[]} */
  let mounted = [];
  draw = () => {
    isDrawDue = false;
    mounted = patchChildren(root, mounted, flatten([render()]));
    const callbacks = afterwards;
    afterwards = [];
    for (const callback of callbacks) callback();
  };
  draw();
}

export function redraw() {
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
}

/**
 * Calls back once the next drawing is in the document.
 * @param {() => void} callback
 */
export function afterDraw(callback) {
  afterwards.push(callback);
}

/**
 * What is left out keeps its place as empty text, so that its siblings keep their elements.
 * @param {Child[]} children
 * @param {Tree[]} into
 */
function flatten(children, into = []) {
  for (const child of children) {
    if (Array.isArray(child)) flatten(child, into);
    else into.push(typeof child === "number" ? String(child) : child || "");
  }
  return into;
}

/** @param {Tree} tree */
const keyOf = (tree) => (typeof tree === "string" ? undefined : tree.key);
/** @param {Tree} tree */
const kindOf = (tree) => (typeof tree === "string" ? null : "tag" in tree ? tree.tag : tree.setUp);

/**
 * @param {Element} parent
 * @param {Mounted[]} old
 * @param {Tree[]} trees
 */
function patchChildren(parent, old, trees) {
  const byKey = new Map(old.map((one) => [keyOf(one.tree), one]));
  const unkeyed = old.filter((one) => keyOf(one.tree) === undefined).reverse();
  const left = new Set(old);
  const fresh = trees.map((tree) => {
    const before = keyOf(tree) === undefined ? unkeyed.pop() : byKey.get(keyOf(tree));
    return patch(parent, before && left.delete(before) ? before : undefined, tree);
  });
  left.forEach(remove);
  let next = parent.firstChild;
  for (const { node } of fresh) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  return fresh;
}

/**
 * @param {Element} parent
 * @param {Mounted | undefined} old
 * @param {Tree} tree
 * @returns {Mounted}
 */
function patch(parent, old, tree) {
  if (old?.tree === tree) return old;
  if (old && (kindOf(old.tree) !== kindOf(tree) || keyOf(old.tree) !== keyOf(tree))) {
    remove(old);
    return patch(parent, undefined, tree);
  }
  if (typeof tree === "string") {
    const node = old?.node ?? document.createTextNode("");
    node.nodeValue = tree;
    return { tree, node, children: [] };
  }
  return "tag" in tree ? patchElement(parent, old, tree) : patchComponent(parent, old, tree);
}

/**
 * @param {Element} parent
 * @param {Mounted | undefined} old
 * @param {ComponentTree} tree
 * @returns {Mounted}
 */
function patchComponent(parent, old, tree) {
  let state = old?.state;
  if (!state) {
    /** @type {(() => void)[]} */
    const cleanUps = [];
    /** @type {Self<any>} */
    const self = { props: tree.props, onRemove: (cleanUp) => cleanUps.push(cleanUp) };
    state = { self, cleanUps, render: tree.setUp(self) };
  }
  state.self.props = tree.props;
  const drawn = flatten([state.render()]);
  const inner = patch(parent, old?.children[0], drawn.length === 1 ? drawn[0] : h(".contents", null, drawn));
  return { tree, node: inner.node, children: [inner], state };
}

/**
 * @param {Element} parent
 * @param {Mounted | undefined} old
 * @param {ElementTree} tree
 * @returns {Mounted}
 */
function patchElement(parent, old, tree) {
  const { tag, props } = tree;
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  const node = /** @type {HTMLElement} */ (
    old?.node ?? (isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag))
  );
  const before = propsOf.get(node) ?? {};
  propsOf.set(node, props);
  for (const name in before) if (!(name in props)) setProp(node, name, undefined, before[name]);
  for (const name in props) if (props[name] !== before[name]) setProp(node, name, props[name], before[name]);
  const children = patchChildren(node, old?.children ?? [], tree.children);
  for (const name of LIVE_PROPERTIES) {
    if (name in props && Reflect.get(node, name) !== props[name]) Reflect.set(node, name, props[name]);
  }
  if (!old && props.ref) afterDraw(() => props.ref?.(node));
  return { tree, node, children };
}

/**
 * @param {HTMLElement} node
 * @param {string} name
 * @param {any} value
 * @param {any} before
 */
function setProp(node, name, value, before) {
  if (name === "key" || name === "ref" || LIVE_PROPERTIES.includes(name)) return;
  if (name.startsWith("on")) {
    if (!before) node.addEventListener(name.slice(2), handle, { passive: false });
  } else if (name === "style") {
    for (const property in { ...before, ...value }) {
      if (value?.[property] !== before?.[property]) node.style.setProperty(property, value?.[property] ?? "");
    }
  } else if (value == null || (value === false && !name.startsWith("aria-"))) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
}

/**
 * @this {EventTarget}
 * @param {Event} event
 */
function handle(event) {
  const outcome = propsOf.get(this)?.[`on${event.type}`]?.(event);
  if (outcome instanceof Promise) outcome.finally(redraw);
  redraw();
}

/** @param {Mounted} mounted */
function remove(mounted) {
  cleanUp(mounted);
  mounted.node.remove();
}

/** @param {Mounted} mounted */
function cleanUp({ children, state }) {
  children.forEach(cleanUp);
  for (const callback of state?.cleanUps ?? []) callback();
}
