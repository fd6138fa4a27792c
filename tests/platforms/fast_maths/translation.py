"""Our WGSL as C++. The two differ so little, in the forms that the compiler writes, that patterns will do."""

import re

_TYPE = r"\w+(?:<(?:[^<>]|<[^<>]*>)*>)?"
_REWRITES = [
    (r"//.*", ""),
    (r"\b(signed|unsigned|short|long|float|double|int|char|and|or|not|xor|main)\b", r"\1_"),
    (r"\bvec(\d)<([fiu])32>", r"vec\1\2"),
    (r"\b([fiu]32|bool|vec\d[fiu])\b(?!\()", r"\1_t"),
    (r"(?<![\w.])(\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)(?![\w.])", r"\1f"),
    (r"\b(\d+|0x[\da-f]+)i\b", r"\1"),
    (r"\batomic<(\w+)>", r"\1"),
    (r"\barray<([^,<>]*)>", r"Storage<\1>"),
    (r"\barray<", "Array<"),
    (r"\b(if|while) ([^{]*) \{", r"\1 (\2) {"),
    (r"\bloop \{", "while (true) {"),
    (rf"\bvar (\w+): ({_TYPE});", r"\2 \1 = {};"),
    (rf"\b(?:var|let) (\w+): ({_TYPE}) =", r"\2 \1 ="),
    (r"\b(?:var|let) ", "auto "),
    (r"\bconst ", "const auto "),
    (r"@\w+(\([^)]*\))?", ""),
]
_BUILTINS = {"workgroup_id": "vec3u(workgroup, 0u, 0u)", "local_invocation_index": "thread"}


def threads_of(wgsl):
    return int(re.search(r"@workgroup_size\((\d+)\)", wgsl)[1])


def to_cpp(wgsl):
    """It defines `bind`, `begin`, which fills workgroup memory with NaN since nothing clears it, and `run_thread`."""
    arguments = ", ".join(_BUILTINS[name] for name in re.findall(r"@builtin\((\w+)\)", wgsl))
    text = wgsl
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)

    def take(pattern):
        nonlocal text
        found, text = re.findall(pattern, text, re.MULTILINE), re.sub(pattern, "", text, flags=re.MULTILINE)
        return found

    def signature(found):
        parameters = ", ".join(declared(found[2], ""))
        prototypes.append(f"static {found[3] or 'void'} {found[1]}({parameters})")
        return prototypes[-1] + " {"

    def declared(pairs, ending):
        return [f"{kind} {name}{ending}" for name, kind in re.findall(rf"(\w+): ({_TYPE})", pairs)]

    structs, constants, prototypes = take(r"struct (\w+) \{(.*)\}"), take(r"^const .*;"), []
    variables = take(rf"var<(\w+)[^>]*> (\w+): ({_TYPE});")
    text = re.sub(rf"\bfn (\w+)\(([^)]*)\)(?: -> ({_TYPE}))? \{{", signature, text)
    storage = [name for space, name, _ in variables if space == "storage"]
    shared = [name for space, name, _ in variables if space == "workgroup"]
    assert len(variables) == 1 + len(storage) + len(shared), "a variable lies in another address space"
    return "\n".join(
        [
            '#include "wgsl.h"',
            *(f"struct {name} {{ {' '.join(declared(members, ';'))} }};" for name, members in structs),
            *(f"static {kind} {name};" for _, name, kind in variables),
            *constants,
            *(f"{prototype};" for prototype in prototypes),
            text,
            'extern "C" void bind(Parameters *uniform, void **addresses, u32_t *nbytes) {',
            "p = *uniform;",
            *(f"{x} = {{decltype({x}.items)(addresses[{k}]), nbytes[{k}]}};" for k, x in enumerate(storage)),
            '}\nextern "C" void begin() {',
            *(f"__builtin_memset(&{name}, 0xff, sizeof {name});" for name in shared),
            f'}}\nextern "C" void run_thread(u32_t workgroup, u32_t thread) {{ main_({arguments}); }}',
        ]
    )
