"""The persistent compilation cache."""

import jax

from sakiko_jax.home import home


def enable_cache() -> None:
    """Keeps compiled programs between runs, unless the user has set up a cache of their own."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(home() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
