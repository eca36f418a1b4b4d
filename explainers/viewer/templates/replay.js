// The source of an offline page, whose data comes from `Replay.render`. An episode's key is its position in the page.
// A `position` is {episodeKey, step, agentId}.
async function decompressJson(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

class ReplaySource {
  constructor({ episodes, events, command }) {
    this.episodes = episodes;
    this.events = events;
    this.isLive = false;
    // The name of each episode, or null if there is no last episode.
    this.episodeLabels = episodes.map(({ label }) => label);
    // The command that explains a decision for which there are no details, or null.
    this.command = command;
  }

  loadEpisode(episodeKey) {
    if (this.loaded?.episodeKey !== episodeKey) {
      this.loaded = { episodeKey, promise: decompressJson(this.episodes[episodeKey].data) };
    }
    return this.loaded.promise;
  }

  // Resolves to the result of `EpisodeView.serialize_outline`.
  async loadOutline(episodeKey) {
    return (await this.loadEpisode(episodeKey)).outline;
  }

  getPrefetchStep() {
    return null;
  }

  // Returns the events to list, which may belong to any episode.
  getEvents() {
    return this.events;
  }

  // Resolves to the result of `EpisodeView.serialize_frame`.
  async loadFrame(episodeKey, step) {
    const { outline, frames } = await this.loadEpisode(episodeKey);
    return frames[step - outline.first_step];
  }

  findEvent({ episodeKey, step, agentId }) {
    return this.events.find(
      (event) => event.episode_key === episodeKey && event.decided === step && event.agent_id === agentId,
    );
  }

  // Resolves to the result of `serialize_details`, or to null.
  async loadDetails(position) {
    return this.findEvent(position)?.details ?? null;
  }

  // Resolves to the SVG of one of the details' `figure_names`.
  async loadFigure(position, name) {
    return (await decompressJson(this.findEvent(position).figures))[name];
  }
}
