"""Prints what a model's runs have cost on the simulated device."""

import planish

PRODUCTS = ("Linear", "MatMul", "Conv")


def print_costs(model: planish.Model) -> None:
    report = model.pim_report()
    products = sum(layer.host_only_cycles for layer in report.layers if layer.kernel.startswith(PRODUCTS))
    print(f"simulated cycles: {report.total_cycles:,}, and {report.host_only_cycles:,} on the host alone")
    print(f"simulated speed-up against the host's products alone: {products / report.total_cycles:.2f}")
    print(f"simulated energy: {report.picojoules / 1e6:,.0f} uJ, and {report.host_only_picojoules / 1e6:,.0f} uJ")
