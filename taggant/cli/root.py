import typer

from . import cases, copies, demo, evidence, leaks, models, operations, people, record, research

app = typer.Typer(
    help="Sell marked copies of an image classifier, and trace adversarial images back to one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    operations.serve,
    operations.worker,
    copies.issue,
    evidence.trace,
    record.verify,
    record.public_key,
    record.replace_signing_key,
    research.train,
    research.evaluate,
    operations.migrate,
    operations.backup,
    operations.restore,
    operations.tidy,
):
    app.command()(command)
for group in (models.app, people.buyers, copies.app, cases.app, leaks.app, people.tokens, record.journal):
    app.add_typer(group, no_args_is_help=True)
