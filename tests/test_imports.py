"""`make check` finds circles between siblings, but none that runs through an `__init__.py`."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_by_any_chain():
    graph = grimp.build_graph("carbon", "governance", "storage", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    order = list(TopologicalSorter(imports).static_order())  # Its error names the circle.

    assert order.index("storage.errors") < order.index("governance.census.planes")
