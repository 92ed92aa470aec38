"""One reader for each outside format: `hdf5`, `lerobot` and `npz`.

A reader only reads. Its `open_episodes(source, is_wanted)` lists a source's episodes in the types
of `source`. `convert` picks the reader and writes the store, with `rlds` to arrange each episode.
"""
