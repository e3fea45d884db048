"""Provider types by the name that a catalog gives them."""

from providers.anthropic import Anthropic
from providers.azure import Azure
from providers.base import Site
from providers.bedrock import Bedrock
from providers.gemini import Gemini
from providers.openai import DeepSeek, OpenAI, OpenRouter
from providers.self_hosted import VLLM, LlamaCpp, Ollama, SGLang

TYPES: dict[str, type[Site]] = {
    "openai": OpenAI,
    "azure": Azure,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "bedrock": Bedrock,
    "deepseek": DeepSeek,
    "openrouter": OpenRouter,
    "vllm": VLLM,
    "sglang": SGLang,
    "llamacpp": LlamaCpp,
    "ollama": Ollama,
    "openai_compatible": Site,
}
