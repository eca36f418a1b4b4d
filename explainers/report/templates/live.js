// The source of the live page. `ReplaySource` documents the interface. An episode's key is its index.
const LOOKAHEAD_STEPS = 2000;
const MAX_CACHED_FRAMES = 2000;
const GONE_STATUS = 410;

class LiveSource {
  constructor(apiPath) {
    this.apiPath = apiPath;
    this.isLive = true;
    this.episodeLabels = null;
    this.command = null;
    this.outline = null;
    this.frames = new Map();
  }

  async request(path) {
    const response = await fetch(`${this.apiPath}/${path}`).catch(() => {
      throw new Error("The server has stopped. Start it again, and continue.");
    });
    // The server was restarted, perhaps with another policy or scenario.
    if (response.status === GONE_STATUS) location.reload();
    if (!response.ok) throw new Error(await response.text());
    return response;
  }

  // The outline grows, so it is requested again until it reaches `step`.
  async loadOutline(episodeKey, step) {
    let { outline } = this;
    while (outline?.index !== episodeKey || (!outline.is_complete && outline.last_step < step)) {
      outline = await (await this.request(`outline/${episodeKey}/${step + LOOKAHEAD_STEPS}`)).json();
      for (const event of outline.events) event.episode_key = episodeKey;
      this.outline = outline;
    }
    return outline;
  }

  // Returns the step that the next outline should reach, or null if this one is far enough ahead of `step`.
  getPrefetchStep(outline, step) {
    return outline.is_complete || outline.last_step > step + LOOKAHEAD_STEPS / 2 ? null : outline.last_step + 1;
  }

  getEvents(outline) {
    return outline.events;
  }

  async loadFrame(episodeKey, step) {
    const path = `frame/${episodeKey}/${step}`;
    if (!this.frames.has(path)) {
      const frame = await (await this.request(path)).json();
      if (this.frames.size >= MAX_CACHED_FRAMES) this.frames.delete(this.frames.keys().next().value);
      this.frames.set(path, frame);
    }
    return this.frames.get(path);
  }

  async loadDetails({ episodeKey, step, agentId }) {
    return (await this.request(`details/${episodeKey}/${step}/${agentId}`)).json();
  }

  async loadFigure({ episodeKey, step, agentId }, name) {
    return (await this.request(`figure/${episodeKey}/${step}/${agentId}/${name}`)).text();
  }
}
