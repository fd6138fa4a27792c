"""The only importer of wgpu: adapters, buffers, pipelines and submission."""
