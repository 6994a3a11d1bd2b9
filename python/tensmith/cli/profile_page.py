"""Renders a profile as a self-contained HTML page without scripts."""

from collections.abc import Sequence
from html import escape

from tensmith.tools.profiling import Kernel, Profile

_MAX_BARS = 20
_COLORS = {"compute": "#2b6cb0", "weights": "#c2571a", "data": "#2f8a5b"}
_GAP_COLOR = "#9aa4b266"
_STYLE = """
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif }
body { max-width: 1400px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0; overflow-wrap: anywhere }
.note { opacity: .7 }
.figures { display: flex; flex-wrap: wrap; gap: 1em 3em; margin: 1.5em 0 }
.figures b { display: block; font-size: 1.7em }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .4em 0 1em }
svg { max-width: 1100px; font-size: 13px; fill: currentColor }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .35em .6em; border-bottom: 1px solid #8884; text-align: right;
  vertical-align: top; white-space: nowrap }
:is(th, td):is(:first-child, :nth-last-child(-n+2)) { text-align: left }
td:last-child { width: 100%; white-space: normal; overflow-wrap: anywhere }
summary { cursor: pointer }
"""


def render_page(profile: Profile, title: str, target: str) -> str:
    kernels = profile.kernels
    total_us = sum(kernel.us for kernel in kernels) or 1
    figures = {
        "per call": _format_duration(profile.total_us),
        "GFLOP/s": f"{sum(kernel.operations for kernel in kernels) / total_us / 1e3:.0f}",
        "of roofline": f"{sum(kernel.floor_us for kernel in kernels) / total_us:.0%}",
        "kernel launches": str(sum(kernel.launches for kernel in kernels)),
    }
    legend = {f"lower bound ({bound})": color for bound, color in _COLORS.items()}
    legend["time above the lower bound"] = _GAP_COLOR
    peaks = f"""{profile.threads} thread(s). Measured peaks:
{profile.peak_gflops:.0f} GFLOP/s in float32, and {profile.weights_gb_per_second:.0f} GB/s for
weights of this size."""
    if profile.device != "cpu":
        peaks = "whose peaks are not measured: every lower bound is 0."
        del figures["of roofline"]
    columns = ["Kernel", "Time", "% of total time", "Launches", "GFLOP/s", "% of roofline"]
    columns += ["Bound", "Nodes"]
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Profile of {escape(title)}</title>
<style>{_STYLE}</style>
<h1>Profile of {escape(title)}</h1>
<p class="note">{escape(target)}, {peaks}</p>
<div class="figures">{"".join(f"<div><b>{v}</b>{name}</div>" for name, v in figures.items())}</div>
<h2>The slowest kernels</h2>
<p>{"".join(f'<span class="key" style="background: {c}"></span>{n}' for n, c in legend.items())}</p>
{_render_chart(kernels[:_MAX_BARS])}
<p class="note">A kernel's lower bound is the time that its arithmetic, its weights or its other
data would take at this machine's peak rates, whichever is longest. Its percentage of roofline is
that bound divided by its measured time.</p>
<h2>All kernels</h2>
<table>
<tr>{"".join(f"<th>{column}</th>" for column in columns)}</tr>
{"".join(_render_row(kernel, total_us) for kernel in kernels)}</table>
</html>
"""


def _format_duration(us: float) -> str:
    return f"{us / 1000:,.2f} ms" if us >= 1000 else f"{us:.{1 if us >= 10 else 2}f} µs"


def _render_chart(kernels: Sequence[Kernel]) -> str:
    left, max_width, pitch = 270, 620, 24
    scale = max_width / (max((kernel.us for kernel in kernels), default=0) or 1)
    bars = []
    for index, kernel in enumerate(kernels):
        total_width, bound_width = kernel.us * scale, min(kernel.floor_us, kernel.us) * scale
        bars.append(
            f'<g transform="translate({left} {index * pitch})">'
            f"<title>{escape(', '.join(kernel.nodes))}</title>"
            f'<text x="-8" y="14" text-anchor="end">{escape(kernel.name)}</text>'
            f'<rect width="{total_width:.1f}" height="18" fill="{_GAP_COLOR}"/>'
            f'<rect width="{bound_width:.1f}" height="18" fill="{_COLORS.get(kernel.bound)}"/>'
            f'<text x="{total_width + 8:.1f}" y="14">'
            f"{_format_duration(kernel.us)} · {kernel.roofline_share:.0%} of roofline</text></g>\n"
        )
    return (
        f'<svg viewBox="0 0 1100 {len(kernels) * pitch}" role="img" '
        f'aria-label="The time and the lower bound of each kernel">\n{"".join(bars)}</svg>'
    )


def _render_row(kernel: Kernel, total_us: float) -> str:
    first, *others = map(escape, kernel.nodes or [""])
    summary = f"{first} and {len(others)} more" if others else first
    shapes = f'<div class="note">{escape(kernel.argument_shapes)}</div>'
    cells = (
        escape(kernel.name),
        _format_duration(kernel.us),
        f"{kernel.us / total_us:.1%}",
        str(kernel.launches),
        f"{kernel.gflops:.1f}",
        f"{kernel.roofline_share:.0%}",
        kernel.bound,
        f"<details><summary>{summary}</summary>{'<br>'.join(others)}{shapes}</details>",
    )
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>\n"
