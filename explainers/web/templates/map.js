// Draws scenes in the element #stage. It draws in pixels, so symbols and labels have the same size on every screen.
const ARROW_POINTS = "7.5,0 -5.5,5 -2.8,0 -5.5,-5";
const SYMBOL_RADIUS_PX = 7;
const SELECTION_RADIUS_PX = 24;
const RING_RADIUS_PX = 12;
const MAP_PADDING_PX = { x: 8, y: 22 };
const MAX_ZOOM = 32;
const MAX_SCALE_BAR_PX = 90;
const DRAG_THRESHOLD_PX = 4;
const ESSENTIAL_CLASS_NAMES = ["selected", "cause", "party", "close"];
// The distances at which a label is tried, for each priority of agent.
const AGENT_LABEL_OFFSETS_PX = [[13, 28, 44], [9, 26], [8, 20]];
const MEASUREMENT_OFFSETS_PX = [18, 36, 56, 80];

function isAgentMarker(shape) {
  return shape[0] === "marker" && shape[5] !== null;
}

// In an overlay, a labeled line is a measured distance.
function isMeasurement([kind, , label]) {
  return kind === "line" && Boolean(label);
}

function createPlacedLabel(placement, x, y) {
  return createSvgElement("g", { transform: `translate(${x} ${y})` }, createLabel(placement, x, y));
}

function createSymbol(role, heading) {
  if (heading !== null) {
    const transform = `rotate(${-heading * 180 / Math.PI})`;
    return createSvgElement("polygon", { class: "symbol", points: ARROW_POINTS, transform });
  }
  if (role === "landmark") return createSvgElement("polygon", { class: "symbol", points: "3.5,0 0,3.5 -3.5,0 0,-3.5" });
  return createSvgElement("circle", { class: "symbol", r: role === "other" ? 2.8 : 4.5 });
}

class SceneMap {
  // `onSelect` receives the ID of the agent that the user selects.
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.layout = null;
    this.content = null;
    // An agent keeps its element from frame to frame, and so it keeps the keyboard focus.
    this.agents = new Map();
    const layerNames = ["background", "shapes", "overlay", "agents"];
    this.layers = Object.fromEntries(layerNames.map((name) => [name, createSvgElement("g", { class: name })]));
    $("stage").append(...Object.values(this.layers));
    $("stage").onpointerdown = (event) => this.handlePointerDown(event);
    $("stage").onpointermove = (event) => this.handlePointerMove(event);
    // The browser would focus the topmost element, which may not be the nearest agent.
    $("stage").onmousedown = (event) => event.preventDefault();
    $("zoom-in").onclick = () => this.changeZoom(2);
    $("zoom-out").onclick = () => this.changeZoom(0.5);
    new ResizeObserver(() => this.redraw()).observe($("stage"));
  }

  // `layout` comes from `serialize_layout`.
  setLayout(layout) {
    const [left, bottom, right, top] = layout.bounds;
    this.layout = layout;
    this.content = null;
    this.zoom = 1;
    this.center = [(left + right) / 2, (bottom + top) / 2];
    this.redraw();
  }

  // `scene` comes from `serialize_scene`. `overlay` has shapes to draw above it. `styles` maps an agent's ID to its
  // CSS `classNames`, and to a `tag` that is appended to its label.
  render(scene, { overlay = [], styles = new Map() } = {}) {
    this.content = { scene, overlay, styles };
    const agentMarkers = scene.shapes.filter(isAgentMarker);
    const getPriority = (marker) => {
      const classNames = styles.get(marker[5])?.classNames ?? [];
      return classNames.some((name) => ESSENTIAL_CLASS_NAMES.includes(name)) ? 0 : classNames.length ? 1 : 2;
    };
    const markerGroups = Map.groupBy(agentMarkers, getPriority);
    const measuredPoints = overlay.filter(isMeasurement).flatMap(([, points]) => points);
    const obstacles = [
      ...agentMarkers.map((marker) => this.createObstacle(marker[1], getPriority(marker) ? 6 : RING_RADIUS_PX - 2)),
      ...measuredPoints.map((point) => this.createObstacle(point, 4)),
    ];
    const placer = new LabelPlacer(this.viewport, [...obstacles, ...this.backgroundBoxes, ...this.getControlBoxes()]);
    const renderAgents = (priority) => {
      for (const marker of markerGroups.get(priority) ?? []) this.renderAgent(marker, styles, priority, placer);
    };
    this.removeAbsentAgents(new Set(agentMarkers.map((marker) => marker[5])));
    // Labels are placed in order of importance.
    renderAgents(0);
    this.layers.overlay.replaceChildren(...overlay.map((shape) => this.createOverlayShape(shape, placer)));
    renderAgents(1);
    renderAgents(2);
    const otherShapes = scene.shapes.filter((shape) => !isAgentMarker(shape));
    this.layers.shapes.replaceChildren(...otherShapes.map((shape) => this.createShape(shape, placer)));
  }

  createObstacle(point, radius) {
    const [x, y] = this.project(point);
    return { left: x - radius, top: y - radius, width: 2 * radius, height: 2 * radius };
  }

  // Returns the boxes of the caption's row, the zoom buttons and the legend's row.
  getControlBoxes() {
    const { width, height } = this.viewport;
    return [
      { left: 0, top: 0, width, height: MAP_PADDING_PX.y + 4 },
      { left: width - 40, top: 0, width: 40, height: 74 },
      { left: 0, top: height - MAP_PADDING_PX.y, width, height: MAP_PADDING_PX.y },
    ];
  }

  redraw() {
    if (!this.layout) return;
    const { width, height } = $("stage").getBoundingClientRect();
    const [left, bottom, right, top] = this.layout.bounds;
    const fitScale = Math.min(
      (width - 2 * MAP_PADDING_PX.x) / (right - left),
      (height - 2 * MAP_PADDING_PX.y) / (top - bottom),
    );
    // A zoomed view stays within the bounds, so the smallest zoom shows the entire scene.
    const marginX = (right - left) / (2 * this.zoom);
    const marginY = (top - bottom) / (2 * this.zoom);
    this.center = [
      clamp(this.center[0], left + marginX, right - marginX),
      clamp(this.center[1], bottom + marginY, top - marginY),
    ];
    this.viewport = { left: 0, top: 0, width, height };
    this.scale = Math.max(fitScale, Number.EPSILON) * this.zoom;
    const placer = new LabelPlacer(this.viewport, []);
    this.layers.background.replaceChildren(...this.layout.background.map((shape) => this.createShape(shape, placer)));
    this.backgroundBoxes = placer.boxes;
    this.renderScaleBar();
    $("map").classList.toggle("zoomed", this.zoom > 1);
    if (this.content) this.render(this.content.scene, this.content);
  }

  // Zooms toward the selected agent, if there is one.
  changeZoom(factor) {
    const selected = [...this.agents.values()].find(({ node }) => node.classList.contains("selected"));
    if (selected && factor > 1) this.center = selected.position;
    this.zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    this.redraw();
  }

  // Centers a zoomed view on an agent that is outside it.
  revealAgent(agentId) {
    const agent = this.agents.get(agentId);
    if (!agent || isInsideBox(agent.x, agent.y, this.viewport)) return;
    this.center = agent.position;
    this.redraw();
  }

  // Converts a scene point, whose y is upwards, to pixels.
  project([x, y]) {
    return [
      this.viewport.width / 2 + (x - this.center[0]) * this.scale,
      this.viewport.height / 2 - (y - this.center[1]) * this.scale,
    ];
  }

  renderScaleBar() {
    const maxLength = MAX_SCALE_BAR_PX / this.scale;
    const power = 10 ** Math.floor(Math.log10(maxLength));
    const length = power * ([5, 2].find((multiple) => multiple * power <= maxLength) ?? 1);
    $("scale").hidden = !this.layout.unit;
    $("scale").textContent = `${length.toLocaleString("en")} ${this.layout.unit}`;
    $("scale").style.width = `${length * this.scale}px`;
  }

  // `serialize_shapes` documents the layout of `shape`. A line's label is behind its first point.
  createShape(shape, placer) {
    const [kind, geometry] = shape;
    if (kind === "circle") {
      const [cx, cy] = this.project(geometry);
      return createSvgElement("circle", { class: "outline", cx, cy, r: shape[2] * this.scale });
    }
    const [, , label, role, heading] = shape;
    const points = (kind === "marker" ? [geometry] : geometry).map((point) => this.project(point));
    let [[x, y]] = points;
    let labelAngle = Math.PI / 2;
    let node;
    if (kind === "marker") {
      const attributes = { class: `marker ${role}`, transform: `translate(${x} ${y})` };
      node = createSvgElement("g", attributes, createSymbol(role, heading));
    } else if (kind === "polygon") {
      node = createSvgElement("polygon", { class: "area", points: points.join(" ") });
      [x, y] = points.reduce((highest, point) => (point[1] < highest[1] ? point : highest));
    } else {
      node = createSvgElement("polyline", { class: "outline", points: points.join(" ") });
      const [nextX, nextY] = points[1] ?? points[0];
      labelAngle = Math.atan2(nextY - y, x - nextX);
    }
    const placement = label && placer.placeLabel(label, x, y, labelAngle, [kind === "marker" ? 7 : 3]);
    return placement ? createSvgElement("g", {}, node, createPlacedLabel(placement, x, y)) : node;
  }

  // A measurement has a dot at each end, and its label at the middle.
  createOverlayShape(shape, placer) {
    if (!isMeasurement(shape)) return this.createShape(shape, placer);
    const [kind, points, label] = shape;
    const ends = [points[0], points.at(-1)].map((point) => this.project(point));
    const [x, y] = [0, 1].map((axis) => (ends[0][axis] + ends[1][axis]) / 2);
    const placement = placer.placeLabel(label, x, y, Math.PI / 2, MEASUREMENT_OFFSETS_PX);
    return createSvgElement(
      "g",
      { class: "measurement" },
      this.createShape([kind, points, ""], placer),
      ...ends.map(([cx, cy]) => createSvgElement("circle", { cx, cy, r: 2.5 })),
      ...(placement ? [createPlacedLabel(placement, x, y)] : []),
    );
  }

  removeAbsentAgents(activeIds) {
    for (const [agentId, { node }] of this.agents) {
      if (activeIds.has(agentId)) continue;
      if (node === document.activeElement) $("stage").focus({ preventScroll: true });
      node.remove();
      this.agents.delete(agentId);
    }
  }

  // On a crowded map a label loses its tag, and at the lowest `priority`, 2, it is omitted.
  renderAgent([, position, label, , heading, agentId], styles, priority, placer) {
    const { classNames = [], tag = "" } = styles.get(agentId) ?? {};
    const agent = this.agents.get(agentId) ?? this.addAgent(agentId, heading);
    const [x, y] = this.project(position);
    const placeLabel = (text, isRequired) =>
      text && placer.placeLabel(text, x, y, agent.labelAngle, AGENT_LABEL_OFFSETS_PX[priority], isRequired);
    const placement = (tag && placeLabel(`${label} ${tag}`.trim(), false)) || placeLabel(label, priority < 2);
    Object.assign(agent, { position, x, y, box: placement?.box, labelAngle: placement?.angle ?? agent.labelAngle });
    agent.node.setAttribute("class", ["agent", ...classNames].join(" "));
    agent.node.setAttribute("transform", `translate(${x} ${y})`);
    agent.node.setAttribute("aria-pressed", classNames.includes("selected"));
    agent.content.replaceChildren(createSymbol("focus", heading), ...(placement ? [createLabel(placement, x, y)] : []));
  }

  // The elements are in order of ID, which is the order of the Tab key.
  addAgent(agentId, heading) {
    const name = this.layout.agents[agentId];
    const node = createSvgElement("g", { "data-agent": name, tabindex: 0, role: "button", "aria-label": name });
    node.onkeydown = (event) => {
      if (event.key === "Enter") this.onSelect(agentId);
    };
    const nextId = Math.min(...[...this.agents.keys()].filter((otherId) => otherId > agentId));
    this.layers.agents.insertBefore(node, this.agents.get(nextId)?.node ?? null);
    const content = createSvgElement("g");
    node.append(createSvgElement("circle", { class: "ring", r: RING_RADIUS_PX }), content);
    const agent = { node, content, labelAngle: (heading ?? 0) + Math.PI / 2 };
    this.agents.set(agentId, agent);
    return agent;
  }

  // Returns the ID of the agent whose symbol is at the pointer, or else whose label is, or else that is near it.
  findAgentAt({ clientX, clientY }) {
    const { left, top } = $("stage").getBoundingClientRect();
    const x = clientX - left;
    const y = clientY - top;
    const candidates = [...this.agents]
      .map(([agentId, agent]) => ({ agentId, box: agent.box, distance: Math.hypot(agent.x - x, agent.y - y) }))
      .sort((first, second) => first.distance - second.distance);
    const match = candidates.find(({ distance }) => distance <= SYMBOL_RADIUS_PX)
      ?? candidates.find(({ box }) => box && isInsideBox(x, y, box))
      ?? candidates.find(({ distance }) => distance <= SELECTION_RADIUS_PX);
    return match?.agentId;
  }

  // The selection happens here, because during playback an agent moves before the button is released.
  handlePointerDown(event) {
    if (event.button !== 0 || !this.layout) return;
    const agentId = this.findAgentAt(event);
    this.dragStart = { x: event.clientX, y: event.clientY, center: this.center };
    $("stage").setPointerCapture(event.pointerId);
    $("stage").focus({ preventScroll: true });
    if (agentId !== undefined) this.onSelect(agentId);
  }

  handlePointerMove(event) {
    if (!$("stage").hasPointerCapture(event.pointerId)) {
      $("stage").classList.toggle("over-agent", this.findAgentAt(event) !== undefined);
      return;
    }
    const { x, y, center } = this.dragStart;
    if (this.zoom === 1 || Math.hypot(event.clientX - x, event.clientY - y) < DRAG_THRESHOLD_PX) return;
    this.center = [center[0] - (event.clientX - x) / this.scale, center[1] + (event.clientY - y) / this.scale];
    this.redraw();
  }
}
