// The gauges, the profile plot, the path on the map, and a row of action buttons for each control.
const attributeColumns = new Map(config.attributes.map((attribute, column) => [attribute.name, column]));

const TRAJECTORY_COLOR = "#0072b2";
const GAUGE_SWEEP_DEGREES = 240;
const GAUGE_INTERVAL_COUNT = 8;
const GAUGE_MAX_OVERSHOOT = 0.02;
const PROFILE_MARGINS_PX = { left: 58, right: 4, top: 18, bottom: 6 };
const MIN_PROFILE_STEPS = 240;
const KEY_SYMBOLS = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→" };

// Formats an attribute's value with its unit, or a stage with its label.
function formatQuantity(name, value) {
  if (name === config.stages?.name) return config.stages.labels[config.stages.values.indexOf(value)] ?? `${value}`;
  const magnitude = Math.abs(value);
  const decimalCount = magnitude >= 100 ? 0 : magnitude >= 1 ? 1 : 3;
  const { unit } = config.attributes[attributeColumns.get(name)];
  return `${Number(value.toFixed(decimalCount))} ${unit}`.trim();
}

function createSvgLabel(x, y, anchor, fontSize, text) {
  return createSvgElement("text", { x, y, "font-size": fontSize, fill: "var(--muted)", "text-anchor": anchor }, text);
}

function createRadialLine(innerRadius, outerRadius, stroke, width) {
  const style = { stroke, "stroke-width": width, "stroke-linecap": "round" };
  return createSvgElement("line", { y1: -innerRadius, y2: -outerRadius, ...style });
}

// A round instrument for one attribute. `onClick` receives the attribute's name.
class Gauge {
  constructor({ attribute, low, high }, onClick) {
    this.attribute = attribute;
    this.low = low;
    this.high = high;
    this.needle = createRadialLine(-5, 38, "var(--ink)", 3);
    this.referenceNeedle = createRadialLine(0, 40, "var(--accent)", 3);
    this.readout = createElement("b");
    const ticks = Array.from({ length: GAUGE_INTERVAL_COUNT + 1 }, (_, index) => {
      const tick = createRadialLine(39, 45, "var(--muted)", 1.5);
      this.rotateToValue(tick, low + (high - low) * index / GAUGE_INTERVAL_COUNT);
      return tick;
    });
    const dial = createSvgElement(
      "svg",
      { viewBox: "-50 -50 100 100" },
      createSvgElement("circle", { r: 47, fill: "var(--pale)", stroke: "var(--faint)" }),
      ...ticks,
      createSvgLabel(-17, 29, "middle", 12, `${low}`),
      createSvgLabel(17, 29, "middle", 12, `${high}`),
      this.referenceNeedle,
      this.needle,
    );
    this.node = createElement("button", { class: "gauge", "data-attribute": attribute }, dial, this.readout, attribute);
    this.node.onclick = () => onClick(attribute);
  }

  rotateToValue(node, value) {
    const fraction = clamp((value - this.low) / (this.high - this.low), -GAUGE_MAX_OVERSHOOT, 1 + GAUGE_MAX_OVERSHOOT);
    node.setAttribute("transform", `rotate(${GAUGE_SWEEP_DEGREES * (fraction - 0.5)})`);
  }

  // `referenceValue` is the cornerstone's value, or undefined if it does not differ from `value`.
  render(value, referenceValue, isSelected) {
    this.rotateToValue(this.needle, value);
    this.rotateToValue(this.referenceNeedle, referenceValue ?? value);
    this.referenceNeedle.setAttribute("visibility", referenceValue === undefined ? "hidden" : "visible");
    this.readout.textContent = formatQuantity(this.attribute, value);
    this.node.setAttribute("aria-pressed", isSelected);
  }
}

function getProfileStepCount(state) {
  return Math.max(state.last_step_index, MIN_PROFILE_STEPS);
}

// Returns the plot's area in pixels, in which its labels keep their size at any width.
function getProfileArea() {
  const { left, right, top, bottom } = PROFILE_MARGINS_PX;
  const { width, height } = $("profile").getBoundingClientRect();
  return { left, top, width: Math.max(width - left - right, 1), height: height - top - bottom };
}

// Plots the profile attributes against time. A row of `state.trajectory` is [step index, ...profile, x, y].
function renderProfile(state) {
  if (!config.profile.length) {
    $("profile").setAttribute("hidden", "");
    return;
  }
  const { left, width, top, height } = getProfileArea();
  const values = state.trajectory.flatMap((row) => row.slice(1, 1 + config.profile.length));
  const low = Math.min(0, ...values);
  const high = Math.max(1, ...values);
  const scaleX = (stepIndex) => left + width * stepIndex / getProfileStepCount(state);
  const scaleY = (value) => top + height * (high - value) / (high - low);
  const primaryStyle = { stroke: TRAJECTORY_COLOR, "stroke-width": 2 };
  const secondaryStyle = { stroke: "var(--muted)", "stroke-width": 1, "stroke-dasharray": "4 3" };
  const curves = config.profile.map((_, index) => {
    const points = state.trajectory.map((row) => `${scaleX(row[0])},${scaleY(row[index + 1])}`).join(" ");
    return createSvgElement("polyline", { points, fill: "none", ...(index ? secondaryStyle : primaryStyle) });
  });
  const axisLabels = [low, high].map((value) =>
    createSvgLabel(left - 5, scaleY(value) + 4, "end", 11, formatQuantity(config.profile[0], value)));
  const curveNames = config.profile.map((name, index) => (index ? `${name} (dashed)` : name));
  const cursorX = scaleX(state.step_index);
  const cursor = { x1: cursorX, x2: cursorX, y1: top, y2: top + height, stroke: "var(--accent)", "stroke-width": 2 };
  $("profile").replaceChildren(
    createSvgElement("rect", { x: left, y: top, width, height, fill: "var(--pale)" }),
    ...axisLabels,
    createSvgLabel(left, 11, "start", 11, `${curveNames.join(" and ")}; click to rewind`),
    ...curves,
    createSvgElement("line", cursor),
  );
}

// Draws the scene, with each agent's action and the selected agent's path up to the current step.
function renderMap(state, map) {
  const styles = new Map(state.layout.agents.map((agent, agentId) => [agentId, {
    classNames: agent === state.agent ? ["selected"] : [],
    tag: agent in state.marks ? `(${state.marks[agent]})` : "",
  }]));
  const points = state.trajectory.filter((row) => row[0] <= state.step_index).map((row) => row.slice(-2));
  map.render(state.scene, { styles, overlay: config.position.length && points.length ? [["line", points, ""]] : [] });
  $("caption").textContent = `Step ${state.step_index}: ${state.scene.caption}`;
}

// Converts a click on the profile to a step index.
function getClickedStepIndex(event, state) {
  const { left, width } = getProfileArea();
  const fraction = (event.clientX - $("profile").getBoundingClientRect().left - left) / width;
  return clamp(Math.round(fraction * getProfileStepCount(state)), 0, state.last_step_index);
}

// The name, action buttons and explanation of one control. `onActionClick` receives an action index.
class ControlRow {
  constructor(control, onNameClick, onActionClick) {
    const keyHint = (control.keys ?? []).map((key) => KEY_SYMBOLS[key] ?? key.toUpperCase()).join(" ");
    this.nameButton = createElement("button", {}, `${control.name} `, createElement("small", {}, keyHint));
    this.nameButton.onclick = onNameClick;
    this.actionButtons = control.labels.map((label, action) => {
      const button = createElement("button", {}, label);
      button.onclick = () => onActionClick(action);
      return button;
    });
    this.explanation = createElement("small", { class: "explanation" });
    this.node = createElement(
      "div",
      { class: "control-row", "data-control": control.name },
      this.nameButton,
      createElement("div", { class: "actions" }, ...this.actionButtons),
      this.explanation,
    );
  }

  render(action, sentence, isSelected) {
    this.actionButtons.forEach((button, index) => button.classList.toggle("selected", index === action));
    this.explanation.textContent = sentence;
    this.nameButton.setAttribute("aria-pressed", isSelected);
  }
}
