"""Seeing a gradient travel: traces of the code that really ran, and pictures of them."""

from minirnn.explain.diagrams import Diagram, diagram
from minirnn.explain.drawing import graph
from minirnn.explain.experiments import plot_layout, plot_step_sizes, plot_truncation
from minirnn.explain.figures import pyplot
from minirnn.explain.influence import Saliency, saliency
from minirnn.explain.listing import MissingMarkerWarning, source
from minirnn.explain.plots import plot_gates, plot_gradient_norms, plot_shares
from minirnn.explain.scan_trace import ScanTrace
from minirnn.explain.spectra import growth_rates, product_spectrum, step_jacobians
from minirnn.explain.spectrum_plots import plot_jacobian_products, plot_singular_values
from minirnn.explain.tracing import OpTrace, Trace, trace

__all__ = [
    "Diagram",
    "MissingMarkerWarning",
    "OpTrace",
    "Saliency",
    "ScanTrace",
    "Trace",
    "diagram",
    "graph",
    "growth_rates",
    "plot_gates",
    "plot_gradient_norms",
    "plot_jacobian_products",
    "plot_layout",
    "plot_shares",
    "plot_singular_values",
    "plot_step_sizes",
    "plot_truncation",
    "product_spectrum",
    "pyplot",
    "saliency",
    "source",
    "step_jacobians",
    "trace",
]  # fmt: skip
