//! Hosts one background handler, so that its crash or hang touches neither the run nor another
//! handler. The main thread keeps reading whatever the handler does, and always ends the process.

mod backlog;

use std::error::Error;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use backlog::Backlog;
use orchestrator_abi::level;
use orchestrator_config::experiment::Experiment;
use orchestrator_loader::{Kind, NoCallbacks, NoticeView, PluginSpec};
use orchestrator_protocol::message::{self, Cause, FromChild, Job, Notice, ToChild};
use orchestrator_vocabulary::{EventKind, Failure, FailureKind, Invalid};

/// These happen on each rank apart, and are over before another process could hear of them.
const INLINE_ONLY: [EventKind; 4] = [
    EventKind::BatchStart,
    EventKind::BatchEnd,
    EventKind::GradientsReady,
    EventKind::OutputsGathered,
];

#[derive(Clone)]
struct Outbox(Arc<Mutex<UnixStream>>);

impl Outbox {
    fn send(&self, message: &FromChild) {
        let _ = message::send(&*self.0.lock().unwrap_or_else(PoisonError::into_inner), message);
    }

    fn warn(&self, text: String) {
        self.send(&FromChild::Log { level: level::WARN, text });
    }
}

fn main() -> ExitCode {
    let Err(error) = observe();
    eprintln!(
        "orchestrator-observer can't start (it is meant to be run by `orchestrator`): {error}"
    );
    ExitCode::FAILURE
}

fn observe() -> Result<std::convert::Infallible, Box<dyn Error>> {
    let channel = orchestrator_os::take_channel()?;
    let mut inbox = message::receive(channel.try_clone()?);
    let Some(Ok(ToChild::Assign(assignment))) = inbox.next() else {
        return Err("it got no assignment".into());
    };
    let Job::Observe { key, run_context } = &assignment.job else {
        return Err("it got a worker's job".into());
    };
    let experiment = Experiment::from_toml(&assignment.experiment)?;
    let spec = PluginSpec::new(key, Kind::Handler, &experiment, &assignment, run_context);
    let outbox = Outbox(Arc::new(Mutex::new(channel)));
    let to_supervisor = outbox.clone();
    orchestrator_loader::provide(
        "observer".into(),
        true,
        move |message| to_supervisor.send(&message),
        || {},
    );
    // A signal to the whole job must leave this process to hear of the run's end.
    orchestrator_os::on_stop_signal(|_| {})?;

    let backlog = Arc::new(Backlog::default());
    let (done, is_done) = mpsc::channel::<()>();
    let (for_handler, handlers_outbox) = (backlog.clone(), outbox.clone());
    thread::spawn(move || {
        if let Err(cause) = host(&spec, &for_handler, &handlers_outbox) {
            handlers_outbox.send(&FromChild::Failed(cause));
        }
        drop(done);
    });

    let mut last: Option<Arc<Notice>> = None;
    for message in
        inbox.filter_map(|message| message.map_err(|cause| outbox.warn(cause.message)).ok())
    {
        let ToChild::Notice(notice) = message else {
            last = None;
            break;
        };
        backlog.push(notice.clone());
        if last.insert(notice).event == EventKind::RunEnd {
            break;
        }
    }
    if let Some(last) = last.filter(|last| last.event != EventKind::RunEnd) {
        raise_exception(&last, &backlog);
    }
    backlog.close();

    // The first half of the time goes to the backlog, and the second to the run's end alone.
    let half = experiment.launch.patience() / 2;
    let is_busy = || is_done.recv_timeout(half) == Err(mpsc::RecvTimeoutError::Timeout);
    if is_busy() {
        backlog.skip_to_the_end();
        if is_busy() {
            outbox.warn(format!("{key} was still busy at the end of the run, and was stopped"));
        }
    }
    if let dropped @ 1.. = backlog.dropped() {
        outbox.warn(format!("{key} couldn't keep up, and missed {dropped} events"));
    }
    orchestrator_os::exit_with_children(0)
}

/// The supervisor is gone, so nobody else will tell.
fn raise_exception(last: &Notice, backlog: &Backlog) {
    let failure = last
        .failure
        .clone()
        .unwrap_or_else(|| Failure::new(FailureKind::Interrupt, "the supervisor was killed"));
    for event in
        [EventKind::Exception, EventKind::RunEnd].into_iter().filter(|event| *event != last.event)
    {
        backlog.push(Arc::new(Notice {
            failure: Some(failure.clone()),
            ..Notice::bare(event, last.epoch, last.step)
        }));
    }
}

fn host(spec: &PluginSpec, backlog: &Backlog, outbox: &Outbox) -> Result<(), Cause> {
    let (mut instance, declaration) = spec.construct(spec.load(None)?, &mut NoCallbacks)?;
    let subscriptions = declaration.subscriptions;
    if let Some(inline) = subscriptions.iter().find(|each| INLINE_ONLY.contains(&each.event)) {
        let message = format!("a background handler can't subscribe to {}", inline.event);
        return Err(Invalid::new(&spec.key, message).into());
    }
    outbox.send(&FromChild::Watching(subscriptions.clone()));
    let mut has_warned = false;
    while let Some(notice) = backlog.pop() {
        if let Err(fault) = NoticeView::deliver(&notice, &mut instance, &subscriptions, true) {
            eprintln!("error {fault}\n{}", fault.backtrace);
            if !std::mem::replace(&mut has_warned, true) {
                outbox.warn(format!(
                    "{fault}; the run goes on, and further failures are only logged"
                ));
            }
        }
    }
    Ok(instance.destroy()?)
}
