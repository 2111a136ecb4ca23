"""A kind of contract for import-linter, which pyproject.toml names."""

from importlinter import Contract, ContractCheck, output


def may_import(importer, imported):
    """A name with a leading underscore belongs to the package that holds it, at any depth."""
    parts = imported.split(".")
    return all(
        importer.split(".")[:depth] == parts[:depth]
        for depth, part in enumerate(parts)
        if part.startswith("_")
    )


class PrivateModules(Contract):
    def check(self, graph, verbose):
        found = [
            f"{importer} -> {imported} (l.{detail['line_number']})"
            for imported in sorted(graph.modules)
            for importer in sorted(graph.find_modules_that_directly_import(imported))
            if not may_import(importer, imported)
            for detail in graph.get_import_details(importer=importer, imported=imported)
        ]
        return ContractCheck(kept=not found, metadata={"imports": found})

    def render_broken_contract(self, check):
        output.print_error(
            "Import these from their package's __init__ or a module with no underscore:"
        )
        for line in check.metadata["imports"]:
            output.print_error(f"- {line}", bold=False)
        output.new_line()
