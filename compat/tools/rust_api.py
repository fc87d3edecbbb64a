"""Prints Rust that compiles only while a crate has the public API that it has today.

Usage: rust_api.py RUSTDOC_JSON. Each function gets a caller with the same signature, and each
trait impl a function that returns the type as `impl Trait`. So the compiler is the judge, on any
toolchain: what a dependent would not notice passes, such as an addition or a move between modules.
"""

import collections
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rust_syntax import Json, Syntax, angled, tagged

# Stable Rust cannot name the first three, and a bound on `Drop` means nothing to a dependent.
UNCHECKED_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "Drop"}
NO_GENERICS = {"params": [], "where_predicates": []}


class Api:
    def __init__(self, crate: Json) -> None:
        self.index = crate["index"]
        self.paths = crate["paths"]
        root = self.item(crate["root"])
        self.public = dict(self.walk(root, root["name"]))
        self.syntax = Syntax(self.paths, {item: path.split("::")[-1] for item, path in self.public.items()})
        self.uses: collections.Counter[str] = collections.Counter()

    def item(self, item: int) -> Json:
        return self.index[str(item)]

    def walk(self, module: Json, path: str) -> Iterator[tuple[int, str]]:
        for item in map(self.item, module["inner"]["module"]["items"]):
            tag, inner = tagged(item["inner"])
            if tag == "module":
                yield from self.walk(item, f"{path}::{item['name']}")
            elif tag == "use":
                yield inner["id"], f"{path}::{inner['name']}"
            else:
                yield item["id"], f"{path}::{item['name']}"

    def unique(self, name: str) -> str:
        self.uses[name] += 1
        return name if self.uses[name] == 1 else f"{name}_{self.uses[name]}"

    def lines(self) -> Iterator[str]:
        for item, path in sorted(self.public.items(), key=lambda pair: pair[1]):
            yield ""
            yield f"use {path};"
            if str(item) in self.index:
                yield from self.definition(self.item(item))
            else:
                yield from self.reexport(path, self.paths[str(item)])

    def reexport(self, path: str, original: Json) -> Iterator[str]:
        """Another crate's file holds the item itself. This holds that both names are one item."""
        crate, *_, name = original["path"]
        if original["kind"] in ("struct", "enum"):
            yield f"fn {name}_is_reexported(it: {crate}::{name}) -> {path} {{ it }}"
        elif original["kind"] == "function":
            yield f"fn {name}_is_reexported() {{ _ = [{crate}::{name}, {path}]; }}"

    def definition(self, item: Json) -> Iterator[str]:
        tag, inner = tagged(item["inner"])
        name = item["name"]
        if tag == "macro":
            yield f"{name}!();"
            return
        if tag == "function":
            yield self.caller(self.syntax, f"call_{name}", name, inner, NO_GENERICS)
            return
        type_ = name + angled([param["name"] for param in inner["generics"]["params"]])
        parameters = self.syntax.parameters(inner["generics"])
        if tag == "type_alias":
            yield f"fn {name}_is{parameters}(it: {type_}) -> {self.syntax.type(inner['type'])} {{ it }}"
        elif tag == "trait":
            yield from self.trait(item)
        elif tag == "struct":
            yield from self.struct(item, type_, parameters)
        elif tag == "enum":
            yield from self.enum(item, type_, parameters)
        else:
            raise NotImplementedError(f"no rule holds {name}, which is of the kind {tag}")
        yield from self.defaults(name, inner["generics"])
        yield from self.impls(name, inner.get("impls", []) + inner.get("implementations", []), parameters)

    def defaults(self, name: str, generics: Json) -> Iterator[str]:
        """Holds the types that a dependent gets by leaving arguments out."""
        params = generics["params"]
        defaults = [tagged(param["kind"])[1].get("default") for param in params]
        if any(defaults):
            given = [param for param, default in zip(params, defaults) if not default]
            names = [param["name"] for param in given]
            short = name + angled(names)
            full = name + angled(names + [self.syntax.type(default) for default in defaults if default])
            yield f"fn {name}_defaults{self.syntax.parameters({'params': given})}(it: {short}) -> {full} {{ it }}"

    def fields(self, name: str, owner: Json, shape: Json, type_: str, parameters: str) -> Iterator[str]:
        """Holds each public field of a struct or variant, and the right to build one."""
        tag, inner = tagged(shape)
        ids = inner if tag == "tuple" else inner["fields"] if inner else []
        fields = [self.item(field) for field in ids if field is not None]
        types = {field["name"]: self.syntax.type(field["inner"]["struct_field"]) for field in fields}
        prefix = name.replace("::", "_")
        for field, field_type in types.items():
            body = f"let {name} {{ {field}: field, .. }} = it else {{ panic!() }}; field"
            yield f"fn {prefix}_{field}{parameters}(it: {type_}) -> {field_type} {{ {body} }}"
        has_hidden = len(fields) < len(ids) or (isinstance(inner, dict) and inner["has_stripped_fields"])
        if has_hidden or "non_exhaustive" in owner["attrs"]:
            return
        inputs = ", ".join(f"_{field}: {field_type}" for field, field_type in types.items())
        if tag == "tuple":
            values = f"({', '.join(f'_{field}' for field in types)})"
        else:
            values = f" {{ {', '.join(f'{field}: _{field}' for field in types)} }}" if inner else ""
        yield f"fn {prefix}_can_be_built{parameters}({inputs}) -> {type_} {{ {name}{values} }}"

    def struct(self, item: Json, type_: str, parameters: str) -> Iterator[str]:
        yield from self.fields(item["name"], item, item["inner"]["struct"]["kind"], type_, parameters)

    def enum(self, item: Json, type_: str, parameters: str) -> Iterator[str]:
        arms = []
        for variant in map(self.item, item["inner"]["enum"]["variants"]):
            name = f"{item['name']}::{variant['name']}"
            arms.append(f"{name} {{ .. }} => {{}}")
            yield from self.fields(name, variant, variant["inner"]["variant"]["kind"], type_, parameters)
        if "non_exhaustive" in item["attrs"]:
            arms.append("_ => {}")
        yield f"fn {item['name']}_variants{parameters}(it: {type_}) {{ match it {{ {' '.join(arms)} }} }}"

    def trait(self, item: Json) -> Iterator[str]:
        name = item["name"]
        trait = item["inner"]["trait"]
        traits = [bound for bound in trait["bounds"] if "trait_bound" in bound]
        ids = [bound["trait_bound"]["trait"]["id"] for bound in traits]
        if any(id_ not in self.public and self.paths[str(id_)]["crate_id"] == 0 for id_ in ids):
            # It is sealed, so a dependent can only use its impls.
            return
        supertraits = self.syntax.bounds(trait["bounds"]) or "Sized"
        yield f"fn {name}_implies(it: impl {name}) -> impl {supertraits} {{ it }}"
        if trait["is_dyn_compatible"]:
            yield f"fn {name}_as_dyn(_: &dyn {name}) {{}}"
        bound = {"trait_bound": {"trait": {"id": item["id"], "args": None}, "modifier": "none"}}
        implementor = {"name": "This", "kind": {"type": {"bounds": [bound], "is_synthetic": False}}}
        generics = {**NO_GENERICS, "params": [implementor]}
        methods = {method["name"]: method["inner"]["function"] for method in map(self.item, trait["items"])}
        syntax = replace(self.syntax, self_type="This")
        for method, function in methods.items():
            yield self.caller(syntax, f"{name}_{method}", f"This::{method}", function, generics)
        required = {method: function for method, function in methods.items() if not function["has_body"]}
        for type_, written in {f"Least{name}": required, f"Whole{name}": methods}.items():
            bodies = " ".join(self.stub(method, function) for method, function in written.items())
            yield f"struct {type_}<T>(std::marker::PhantomData<fn() -> T>);"
            unsafe = "unsafe " * trait["is_unsafe"]
            yield f"{unsafe}impl<T> {name} for {type_}<T> where Self: {supertraits} {{ {bodies} }}"

    def stub(self, name: str, function: Json) -> str:
        inputs = ", ".join(f"{input_}: {self.syntax.type(type_)}" for input_, type_ in function["sig"]["inputs"])
        head = f"fn {name}{self.syntax.parameters(function['generics'])}({inputs})"
        return f"{head}{self.syntax.returns(function['sig']['output'])}{self.syntax.where(function['generics'])} {{ panic!() }}"

    def caller(self, syntax: Syntax, name: str, callee: str, function: Json, outer: Json) -> str:
        generics = function["generics"]
        inputs = {input_.replace("self", "this"): type_ for input_, type_ in function["sig"]["inputs"]}
        # What a method's result borrows without saying so is borrowed from `self`.
        borrowed = inputs.get("this", {}).get("borrowed_ref")
        lifetime = "'this" if borrowed and borrowed["lifetime"] is None else None
        of_self = replace(syntax, elided=lifetime or "'_")
        declared = [
            f"{input_}: {(of_self if input_ == 'this' else syntax).type(type_)}" for input_, type_ in inputs.items()
        ]
        types = [param for param in generics["params"] if not param["kind"].get("type", {}).get("is_synthetic", True)]
        turbofish = angled([param["name"] for param in types])
        call = f"{callee}{turbofish and '::' + turbofish}({', '.join(inputs)})"
        if function["header"]["is_unsafe"]:
            call = f"unsafe {{ {call} }}"
        const = "const " * function["header"]["is_const"]
        head = f"{const}fn {name}{syntax.parameters(outer, generics, lifetime=lifetime)}({', '.join(declared)})"
        return f"{head}{of_self.returns(function['sig']['output'])}{syntax.where(outer, generics)} {{ {call} }}"

    def impls(self, name: str, ids: list[int], own_parameters: str) -> Iterator[str]:
        traits_by_head = collections.defaultdict(list)
        for block in (self.item(id_)["inner"]["impl"] for id_ in ids):
            if block["is_negative"] or block["blanket_impl"]:
                continue
            type_ = self.syntax.type(block["for"])
            syntax = replace(self.syntax, self_type=type_)
            members = [self.item(id_) for id_ in block["items"] if str(id_) in self.index]
            if block["trait"] is None:
                for member in members:
                    callee = f"<{type_}>::{member['name']}"
                    function = member["inner"]["function"]
                    yield self.caller(syntax, f"{name}_{member['name']}", callee, function, block["generics"])
            elif block["trait"]["path"].split("::")[-1] not in UNCHECKED_TRAITS:
                associated = [member for member in members if "assoc_type" in member["inner"]]
                constraints = [f"{it['name']} = {syntax.type(it['inner']['assoc_type']['type'])}" for it in associated]
                # Rustdoc leaves the type's own bounds out of the impls of auto traits.
                parameters = own_parameters if block["is_synthetic"] else syntax.parameters(block["generics"])
                head = (f"{parameters}(it: {type_})", syntax.where(block["generics"]))
                traits_by_head[head].append(syntax.path(block["trait"], tuple(constraints)))
        for (signature, where), traits in traits_by_head.items():
            yield f"fn {self.unique(name + '_traits')}{signature} -> impl {' + '.join(sorted(traits))}{where} {{ it }}"


if __name__ == "__main__":
    print("// Written by compat/record from the released code. If this does not compile, the API has broken.")
    print("\n".join(Api(json.loads(Path(sys.argv[1]).read_text())).lines()))
