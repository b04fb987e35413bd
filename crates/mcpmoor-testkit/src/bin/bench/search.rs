//! Searching many tools.

use std::hint::black_box;
use std::time::Instant;

use mcpmoor::{Client, FleetTool, Host, ServerConfig, Tool, ToolIndex};
use mcpmoor_testkit::{Sandbox, median, real};

use crate::report::{Report, Target};

const TOOLS: usize = 10_000;
const ROUNDS: usize = 9;
const TASKS: &str = include_str!("../../../tests/it/catalog/tuning.tsv");

/// The real servers' tools are repeated under many names. That is the hard case for an index:
/// every word of a query is in hundreds of tools.
pub fn search(report: &mut Report) {
    let real = crate::runtime("current-thread").block_on(real_tools());
    let copies = (0..).flat_map(|copy| {
        real.iter().map(move |tool| FleetTool::new(&format!("server{copy}"), tool.clone()))
    });
    let tools: Vec<_> = copies.take(TOOLS).collect();
    let began = Instant::now();
    let index = ToolIndex::new(tools);
    let building = milliseconds(began);

    let time = |task: &str| {
        median((0..ROUNDS).map(|_| {
            let began = Instant::now();
            black_box(index.search(black_box(task), 5));
            milliseconds(began)
        }))
    };
    let tasks = TASKS.lines().filter_map(|line| line.split_once('\t'));
    let times: Vec<_> = tasks.map(|(task, _)| time(task)).collect();
    let slowest = times.iter().copied().fold(0.0, f64::max);

    report.alone("Search of 10,000 tools");
    report.figure("Median query, ms", median(times), None);
    report.figure("Slowest query, ms", slowest, Some(Target::AtMost(5.0)));
    report.figure("Building the index, ms", building, None);
}

async fn real_tools() -> Vec<Tool> {
    let files = Sandbox::new();
    let host = Host::new().home(files.home());
    let mut tools = Vec::new();
    for (name, command) in real::all(&files) {
        let entry = ServerConfig::stdio(&command.program, &command.args);
        let client = Client::connect_with(name, entry, &host).await.expect("a real server starts");
        tools.extend_from_slice(&client.tools().await.expect("it lists its tools"));
        client.close().await;
    }
    tools
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}
