"""Plans a norm's or a softmax's reduction."""

from vknorm._planning import abreast, columns, rows
from vknorm._planning.builder import Builder
from vknorm._planning.work import Work


def plan_work(builder: Builder, work: Work) -> None:
    """Small groups go abreast. Others go by columns if they are spread over memory, or by rows."""
    if abreast.launch(builder, work):
        return
    grouping = work.grouping
    is_spread = grouping.height > 1 or grouping.joined > 1
    if is_spread and grouping.channel_block == 1:
        schedule = columns.choose(builder.target, work)
        if schedule:
            columns.emit(builder, work, schedule)
            return
    groups = rows.Rows.of_groups(builder.target, work)
    rows.emit(builder, groups, rows.choose(groups))
