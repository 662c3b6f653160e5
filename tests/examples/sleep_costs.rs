//! Measures how soon a sleeping rank wakes, and what an idle one uses.
//!
//! ```text
//! cargo build -p transport-launch -p transport-tests --bins --examples
//! TRANSPORT_BACKEND=shm target/debug/transport-run -n 2 --pin target/debug/examples/sleep_costs
//! ```

use std::sync::mpsc;
use std::thread;

use rustix::time::{ClockId, clock_gettime};
use transport::collective::Team;
use transport_tests::kit::*;

const WAKES: usize = 100;
/// Well past the time for which a wait polls.
const PAUSE: Duration = Duration::from_millis(4);

/// Nanoseconds on a clock that the processes of a host share.
fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn main() -> Result<()> {
    let t = &mut init()?;
    if t.size() != 2 || !t.job().placement().is_one_host() {
        return Err(Error::new(ErrorKind::Invalid, "start two ranks on one host"));
    }
    let (team, (delay, delays)) = (Team::world(t)?, mpsc::channel());
    t.on_message(DATA, move |_, message| {
        let _ = delay.send(now() - bytemuck::pod_read_unaligned::<u64>(message.header));
    })?;
    team.barrier(t)?;
    if t.rank() == 0 {
        for _ in 0..WAKES {
            thread::sleep(PAUSE);
            tell(t, 1, now())?;
            t.advance();
        }
        return team.barrier(t);
    }
    let mut all = Vec::new();
    while all.len() < WAKES {
        t.wait(None);
        all.extend(delays.try_iter().map(Duration::from_nanos));
    }
    all.sort_unstable();
    idle_share(t, Duration::from_millis(200));
    let (median, tail) = (all[WAKES / 2], all[WAKES * 9 / 10]);
    let percent = 100.0 * idle_share(t, Duration::from_secs(1));
    println!("wakes in {median:.0?}, 9 in 10 within {tail:.0?}; idles at {percent:.2}% of a core");
    team.barrier(t)
}
