"""Inference servers that people run themselves."""

from providers.base import Site


class VLLM(Site):
    pass


class SGLang(Site):
    pass


class LlamaCpp(Site):
    pass


class Ollama(Site):
    cache_ttl = 300  # an idle model is unloaded, and its cache with it

    def base_path(self, path: str) -> str:
        return super().base_path(path.removesuffix("/api"))
