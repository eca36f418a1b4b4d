// The viewer's buttons and keys.
const LARGE_STEP_COUNT = 10;
// Outside the viewer, these keys keep scrolling the page.
const SCROLL_KEYS = [" ", "ArrowUp", "ArrowDown", "Home", "End"];

function isViewerOnScreen() {
  const { top, bottom } = $("viewer").getBoundingClientRect();
  return top < window.innerHeight / 2 && bottom > window.innerHeight / 2;
}

// Returns whether a key belongs to the viewer, and not to the browser or to the focused control.
function isViewerKey({ key, target, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey || $("figures").open || target.matches("select")) return false;
  if (target.matches("button")) return key !== " " && $("viewer").contains(target);
  if ($("viewer").contains(target)) return true;
  const canScroll = document.documentElement.scrollHeight > window.innerHeight;
  return target === document.body && isViewerOnScreen() && !(canScroll && SCROLL_KEYS.includes(key));
}

function bindControls(viewer) {
  const moveBy = (stepCount) => viewer.goTo({ step: viewer.target.step + stepCount });
  const openAdjacentAdvisory = (direction) => {
    const advisory = viewer.findAdjacentAdvisory(direction);
    if (advisory) viewer.openAdvisory(advisory);
  };
  const openNextEpisode = () => {
    const episodeKey = viewer.target.episodeKey + 1;
    if (episodeKey !== viewer.source.episodeLabels?.length) viewer.openEpisode(episodeKey);
  };
  const changeSpeed = (change) => {
    $("speed").selectedIndex = clamp($("speed").selectedIndex + change, 0, $("speed").length - 1);
  };

  bindSingleClick($("play"), () => viewer.togglePlayback());
  bindSingleClick($("next-episode"), openNextEpisode);
  $("step").onclick = () => moveBy(1);
  $("step-back").onclick = () => moveBy(-1);
  $("next-advisory").onclick = () => openAdjacentAdvisory(1);
  $("previous-advisory").onclick = () => openAdjacentAdvisory(-1);
  $("episode").onchange = () => viewer.openEpisode($("episode").selectedIndex);
  $("time").oninput = () => viewer.goTo({ step: $("time").valueAsNumber });
  $("time").onpointerdown = () => viewer.stay({});
  window.addEventListener("hashchange", () => viewer.restoreLocation());
  // A link to the current fragment fires no hashchange event.
  document.addEventListener("click", (event) => {
    if (event.target.closest("a")?.hash === location.hash) viewer.restoreLocation();
  });

  const repeatingCommands = {
    ArrowRight: (event) => moveBy(event.shiftKey ? LARGE_STEP_COUNT : 1),
    ArrowLeft: (event) => moveBy(event.shiftKey ? -LARGE_STEP_COUNT : -1),
    ArrowDown: () => viewer.selectAdjacentAgent(1),
    ArrowUp: () => viewer.selectAdjacentAgent(-1),
    n: () => openAdjacentAdvisory(1),
    p: () => openAdjacentAdvisory(-1),
  };
  const commands = {
    ...repeatingCommands,
    " ": () => viewer.togglePlayback(),
    Home: () => viewer.goTo({ step: 0 }),
    End: () => viewer.goTo({ step: viewer.view.outline.last_step }),
    Escape: () => viewer.stay({ agentId: null, event: null }),
    e: openNextEpisode,
    f: () => viewer.card.showFigure(),
    "[": () => changeSpeed(-1),
    "]": () => changeSpeed(1),
    "+": () => viewer.map.changeZoom(2),
    "=": () => viewer.map.changeZoom(2),
    "-": () => viewer.map.changeZoom(0.5),
  };
  document.addEventListener("keydown", (event) => {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    if (!(key in commands) || !isViewerKey(event)) return;
    event.preventDefault();
    if (event.target === document.body) $("viewer").focus({ preventScroll: true });
    if (!event.repeat || key in repeatingCommands) commands[key](event);
  });

  // A control keeps the focus after the mouse has used it, and would take Space and the arrow keys.
  // `detail` is 0 for keyboard activation, which keeps the focus.
  $("viewer").addEventListener("click", (event) => {
    const isMouseClick = event.detail > 0 && !$("figures").open;
    if (isMouseClick && event.target.closest("button, input")) $("viewer").focus({ preventScroll: true });
  });
  for (const select of [$("speed"), $("episode")]) {
    let isPointerInUse = false;
    select.onpointerdown = () => (isPointerInUse = true);
    select.onkeydown = () => (isPointerInUse = false);
    select.addEventListener("change", () => isPointerInUse && $("viewer").focus({ preventScroll: true }));
  }
}
