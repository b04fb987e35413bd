//! Shows on a terminal's stderr that we are waiting, and how far the server has come.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use mcpmoor::Progress;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::text::safe_line;

/// A shorter wait is over before a spinner could be read, and it would only flicker.
const DELAY: Duration = Duration::from_millis(150);
const FRAME: Duration = Duration::from_millis(80);

const SPINNER: &str = "{spinner:.cyan} {wide_msg}";
const BAR: &str = "{spinner:.cyan} {bar:24.cyan/dim} {percent:>3}% {wide_msg}";
const BAR_STEPS: u64 = 1000;

/// The spinner on screen, which is suspended while other lines are written to stderr.
static CURRENT: Mutex<Option<ProgressBar>> = Mutex::new(None);

static PAUSED: AtomicBool = AtomicBool::new(false);

/// Keeps any spinner off the screen while a person is typing, until it is dropped.
#[derive(Debug)]
pub struct SpinnerPause(());

impl SpinnerPause {
    pub fn begin() -> Self {
        PAUSED.store(true, Ordering::Relaxed);
        if let Some(bar) = current().as_ref().filter(|bar| !bar.is_hidden()) {
            bar.set_draw_target(ProgressDrawTarget::hidden());
            let _ = console::Term::stderr().clear_line();
        }
        Self(())
    }
}

impl Drop for SpinnerPause {
    fn drop(&mut self) {
        PAUSED.store(false, Ordering::Relaxed);
    }
}

/// Dropping it erases it.
#[derive(Debug)]
pub struct Spinner(Option<(ProgressBar, AbortHandle)>);

impl Spinner {
    pub fn start(message: &str) -> Self {
        // Hidden when stderr is not a terminal, or one that cannot erase a line.
        if ProgressDrawTarget::stderr().is_hidden() {
            return Self(None);
        }
        let bar = ProgressBar::hidden()
            .with_style(progress_style(SPINNER))
            .with_message(safe_line(message));
        *current() = Some(bar.clone());
        let ticking = bar.clone();
        let task = tokio::spawn(async move {
            sleep(DELAY).await;
            loop {
                if ticking.is_hidden() && !PAUSED.load(Ordering::Relaxed) {
                    ticking.set_draw_target(ProgressDrawTarget::stderr());
                }
                ticking.tick();
                sleep(FRAME).await;
            }
        });
        Self(Some((bar, task.abort_handle())))
    }

    /// What to hand a call's progress to.
    pub fn reporter(&self) -> impl FnMut(Progress) + Send + use<> {
        let showing = self.0.as_ref().map(|(bar, _)| (bar.clone(), bar.message()));
        move |progress: Progress| {
            let Some((bar, subject)) = &showing else { return };
            let total = progress.total.filter(|total| *total > 0.0);
            if let Some(total) = total {
                if bar.length().is_none() {
                    bar.set_style(progress_style(BAR));
                    bar.set_length(BAR_STEPS);
                }
                let part = (progress.done / total).clamp(0.0, 1.0);
                bar.set_position((part * BAR_STEPS as f64).round() as u64);
            }
            bar.set_message(match (progress.message, total) {
                (Some(message), _) => safe_line(&message),
                (None, Some(_)) => subject.clone(),
                (None, None) => format!("{subject} ({})", progress.done),
            });
        }
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        if let Some((bar, task)) = self.0.take() {
            task.abort();
            bar.finish_and_clear();
            *current() = None;
        }
    }
}

pub(super) fn suspend(write: impl FnOnce()) {
    let bar = current().clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

fn current() -> MutexGuard<'static, Option<ProgressBar>> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

fn progress_style(template: &str) -> ProgressStyle {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    style.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ ").progress_chars("━╸─")
}
