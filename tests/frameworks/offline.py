"""Turns off what the frameworks would send home. Call it before importing any of them."""

import os


def go_offline():
    os.environ.update(
        FASTMCP_CHECK_FOR_UPDATES="off",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_OFFLINE="1",
        LANGCHAIN_TRACING_V2="false",
        LANGSMITH_TRACING="false",
        OPENAI_AGENTS_DISABLE_TRACING="1",
        PYDANTIC_AI_NO_BANNER="1",
    )
