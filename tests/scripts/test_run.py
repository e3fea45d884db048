import pytest

from scripts.run import choose_command


@pytest.mark.parametrize(
    ("arguments", "variables", "command"),
    [
        ([], {}, "demo"),
        (["--port", "9000"], {}, "demo"),
        ([], {"OPENAI_API_KEY": " ", "GEMINI_API_KEY": ""}, "demo"),
        ([], {"WARMGATE_CONFIG": "catalog.yaml"}, "serve"),
        ([], {"ANTHROPIC_API_KEY": "dummy"}, "serve"),
        (["--upstream", "http://127.0.0.1:8000"], {}, "serve"),
        (["--config=catalog.yaml"], {}, "serve"),
    ],
)
def test_the_demo_runs_only_when_there_is_nothing_to_serve(arguments, variables, command):
    assert choose_command(arguments, variables) == command
