// Helpers that all pages share. All text is inserted as text nodes, never as markup.
const $ = (id) => document.getElementById(id);

function populateElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS($("stage").namespaceURI, tag), attributes, children);
}

function clamp(value, minimum, maximum) {
  return Math.min(Math.max(value, minimum), maximum);
}

function sleep(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}

// Binds a button whose command a double click must not run twice.
function bindSingleClick(button, handler) {
  button.onclick = (event) => {
    if (event.detail <= 1) handler();
  };
}
