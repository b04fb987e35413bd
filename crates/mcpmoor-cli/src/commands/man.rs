//! `mcpmoor man`
//!
//! One page for all commands, made from the same definitions as `--help`.

use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::failure::{Exit, Result};
use crate::output;

type RenderSection = fn(&Man, &mut dyn Write) -> io::Result<()>;

pub async fn run(definition: Command) -> Result<Exit> {
    output::print(page(definition.disable_help_subcommand(true))).await?;
    Ok(Exit::Success)
}

fn page(mut root: Command) -> String {
    root.build();
    let man = Man::new(root.clone()).title("MCPMOOR").date(r#""""#);
    let opening: [RenderSection; 4] = [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ];
    let mut page = opening.map(|section| render(&man, section)).concat();
    page += ".SH COMMANDS\n";
    describe_commands(&root, &mut page);
    page + &closing(&root.get_after_help().cloned().unwrap_or_default().to_string())
}

fn describe_commands(parent: &Command, page: &mut String) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        if command.has_subcommands() {
            describe_commands(command, page);
            continue;
        }
        // The flags that every command takes have been described once.
        let own = command.clone().mut_args(|arg| {
            let is_common = parent.get_arguments().any(|it| it.get_id() == arg.get_id());
            if is_common { arg.hide(true) } else { arg }
        });
        let usage = own.clone().render_usage().to_string();
        let usage = usage.trim_start_matches("Usage: ").lines().map(str::trim);
        *page +=
            &Roff::new().control("SS", [usage.collect::<Vec<_>>().join(" or ").as_str()]).to_roff();
        let man = Man::new(own);
        for section in
            [Man::render_description_section as RenderSection, Man::render_options_section]
        {
            let text = render(&man, section);
            page.extend(text.split_inclusive('\n').filter(|line| !line.starts_with(".SH ")));
        }
    }
}

/// The paragraphs that end `--help`. One that opens with a line such as `Examples:` is a section.
fn closing(help: &str) -> String {
    let mut roff = Roff::new();
    for paragraph in help.split("\n\n") {
        let Some((heading, lines)) = paragraph.split_once(":\n") else {
            roff.control("SH", ["NOTES"]).text([roman(paragraph)]);
            continue;
        };
        roff.control("SH", [heading.to_uppercase().as_str()]).control("nf", []);
        for line in lines.lines() {
            roff.text([roman(line.trim_start())]);
        }
        roff.control("fi", []);
    }
    roff.render()
}

fn render(man: &Man, section: RenderSection) -> String {
    let mut text = Vec::new();
    section(man, &mut text).expect("writing to memory cannot fail");
    String::from_utf8_lossy(&text).into_owned()
}
