"""Plans of small texts, and rewrites that make the most of what is said to be dead."""

from pathlib import Path

from stoke.isa.code.instruction import build
from stoke.isa.code.syntax import listing
from stoke.isa.forms.operands import Immediate
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, part_of
from stoke.options import Options
from stoke.pipeline.plan import Regions, plan_for
from stoke.read.source import read_source, read_text
from stoke.write.files import cfg_file

PROGRAMS = Path(__file__).parent.parent / "stoke" / "cfg" / "inputs"


def plan_of(text, function=None, name="t.s", **options):
    options = Options(**options)
    return plan_for(read_text(text, name, options.reading), function, options)


def straight_parts(plan):
    straight = (each for each in plan.regions if not each.original.has_branches)
    return sorted(straight, key=lambda each: each.region.steps.start)


def in_order(plan):
    return [each.region for each in straight_parts(plan)]


def spelled_regions(plan):
    return ["; ".join(listing(each.program)) for each in in_order(plan)]


def vandalized(region):
    """The region, and then the ruin of every bit that its contract gives up."""
    live, ruin = region.contract.live_out, []
    for name in sorted(region.writable & set(GENERAL)):
        whole, width = REGISTERS[name], live.get(name, 0).bit_length()
        if width == 32:
            ruin += [build("bswap", whole), build("not", part_of(name, 16)), build("bswap", whole)]
        elif width < 32:
            ruin += [build("not", whole), *([build("not", part_of(name, width))] if width else [])]
    if live.keys().isdisjoint(FLAGS):
        ruin.append(build("cmp", REGISTERS["rsp"], Immediate(0)))
    elif "cf" not in live:
        ruin.append(build("cmc"))
    return region.program.with_body([*region.program.body, *ruin])


def vandalized_regions(plan, first=()):
    """Rewrites of the regions that do not overlap, each after these instructions."""
    rewrites, replaced = {}, set()
    for part in sorted(straight_parts(plan), key=lambda each: -each.region.weight):
        if replaced.isdisjoint(part.region.indices):
            replaced |= part.region.indices
            ruined = vandalized(part.region)
            rewrites |= part.region.replaced_by(ruined.with_body([*first, *ruined.body]), part.job)
    return rewrites


def write_vandalized(path, function, output, **options):
    """Returns the number of regions. A function that needs no cut is not written."""
    options = Options(**options)
    plan = plan_for(read_source(path, options.reading), function, options)
    if isinstance(plan, Regions):
        rewrites = vandalized_regions(plan)
        cfg_file(output.suffix, plan.cfg, rewrites, plan.syntax, plan.contract).save(output)
        return len(plan.regions)
    return 0
