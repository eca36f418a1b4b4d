// Greedy placement of labels on the map. All lengths are in pixels, and a box is {left, top, width, height}.
const LABEL_HEIGHT_PX = 16;
const LABEL_PADDING_PX = 3;
const LEADER_GAP_PX = 6;
const MIN_LEADER_DISTANCE_PX = 15;
const LABEL_FONT = "600 12px system-ui, sans-serif";
// The directions to try, as multiples of 45 degrees from the preferred one.
const CANDIDATE_OCTANTS = [0, 4, 1, -1, 3, -3, 2, -2];
const OVERLAP_TOLERANCE_PX2 = 12;
const MAX_OVERLAP_PX2 = 70;

const textContext = document.createElement("canvas").getContext("2d");
textContext.font = LABEL_FONT;

function computeOverlapArea(first, second) {
  const width = Math.min(first.left + first.width, second.left + second.width) - Math.max(first.left, second.left);
  const height = Math.min(first.top + first.height, second.top + second.height) - Math.max(first.top, second.top);
  return width > 0 && height > 0 ? width * height : 0;
}

function isInsideBox(x, y, { left, top, width, height }) {
  return x >= left && x <= left + width && y >= top && y <= top + height;
}

class LabelPlacer {
  // `viewport` is the box that labels stay in. `obstacles` are boxes that they should not cover.
  constructor(viewport, obstacles) {
    this.viewport = viewport;
    this.boxes = [...obstacles];
  }

  // Returns the box and the angle of a label near (x, y). Angles are counterclockwise from the x axis. `offsets` are
  // the distances to try. A label that is not required gets null if it would be illegible in every position.
  placeLabel(text, x, y, preferredAngle, offsets, isRequired = false) {
    if (!isInsideBox(x, y, this.viewport)) return null;
    const width = textContext.measureText(text).width + 2 * LABEL_PADDING_PX;
    let best = { cost: Infinity };
    for (const offset of offsets) {
      for (const octant of CANDIDATE_OCTANTS) {
        if (best.cost <= OVERLAP_TOLERANCE_PX2) break;
        const angle = preferredAngle + octant * Math.PI / 4;
        const box = this.computeBox(x, y, angle, width, offset);
        const cost = this.boxes.reduce((sum, other) => sum + computeOverlapArea(box, other), 0);
        if (cost < best.cost - OVERLAP_TOLERANCE_PX2) best = { text, box, angle, cost };
      }
    }
    if (!isRequired && best.cost > MAX_OVERLAP_PX2) return null;
    this.boxes.push(best.box);
    return best;
  }

  computeBox(x, y, angle, width, offset) {
    const getAlignment = (component) => clamp(2 * component, -1, 1);
    const left = x + offset * Math.cos(angle) + (getAlignment(Math.cos(angle)) - 1) * width / 2;
    const top = y - offset * Math.sin(angle) - (getAlignment(Math.sin(angle)) + 1) * LABEL_HEIGHT_PX / 2;
    return {
      left: clamp(left, 0, this.viewport.width - width),
      top: clamp(top, 0, this.viewport.height - LABEL_HEIGHT_PX),
      width,
      height: LABEL_HEIGHT_PX,
    };
  }
}

// Creates a label from the result of `placeLabel`, in coordinates whose origin is the labeled point (x, y).
// A label that is far from the point has a leader line to it.
function createLabel({ text, box }, x, y) {
  const left = box.left - x;
  const top = box.top - y;
  const x2 = clamp(0, left, left + box.width);
  const y2 = clamp(0, top, top + box.height);
  const distance = Math.hypot(x2, y2);
  const [x1, y1] = [x2, y2].map((coordinate) => coordinate * LEADER_GAP_PX / distance);
  return createSvgElement(
    "g",
    { class: "label" },
    ...(distance > MIN_LEADER_DISTANCE_PX ? [createSvgElement("line", { x1, y1, x2, y2 })] : []),
    createSvgElement("rect", { x: left, y: top, width: box.width, height: box.height, rx: 3 }),
    createSvgElement("text", { x: left + box.width / 2, y: top + 12.2 }, text),
  );
}
