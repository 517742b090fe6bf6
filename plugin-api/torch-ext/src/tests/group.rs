use std::os::fd::{AsRawFd, OwnedFd};
use std::thread;
use std::time::Duration;

use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn, bind, getsockname, socket};
use tch::Tensor;

use super::{floats, values};
use crate::{ProcessGroup, Rendezvous};

fn rendezvous(port: u16, rank: u32, world_size: u32) -> Rendezvous<'static> {
    let (host, address) = ("127.0.0.1", "127.0.0.1");
    Rendezvous { host, port, listener: None, rank, world_size, address, timeout: Duration::MAX }
}

/// A socket that holds a port, and refuses connections until the store listens on it.
fn bound_socket() -> (OwnedFd, u16) {
    let flags = SockFlag::SOCK_CLOEXEC;
    let socket = socket(AddressFamily::Inet, SockType::Stream, flags, None).unwrap();
    bind(socket.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 1, 0)).unwrap();
    let port = getsockname::<SockaddrIn>(socket.as_raw_fd()).unwrap().port();
    (socket, port)
}

/// What each rank returns, by rank. The store's server starts last.
fn on_ranks<R: Send>(world_size: u32, work: impl Fn(u32, ProcessGroup) -> R + Sync) -> Vec<R> {
    let (listener, port) = bound_socket();
    let mut listener = Some(listener);
    thread::scope(|scope| {
        let start = |rank| {
            let listener = listener.take_if(|_| rank == 0);
            let place = Rendezvous { listener, ..rendezvous(port, rank, world_size) };
            let work = &work;
            scope.spawn(move || work(rank, ProcessGroup::gloo(place).unwrap()))
        };
        let ranks: Vec<_> = (0..world_size).rev().map(start).collect();
        ranks.into_iter().rev().map(|rank| rank.join().unwrap()).collect()
    })
}

#[test]
fn every_rank_gets_the_sum() {
    for (world_size, total) in [(1, 1.0), (2, 3.0), (3, 6.0)] {
        let sums = on_ranks(world_size, |rank, group| {
            let single = floats(&[rank as f32 + 1.0, 1.0]).set_requires_grad(true);
            let double = Tensor::from(f64::from(rank) + 1.0);
            for tensor in [&single, &double, &floats(&[])] {
                group.all_reduce_sum(tensor).unwrap();
            }
            [values(&single), values(&double)].concat()
        });
        assert_eq!(sums, vec![[total, world_size.into(), total]; world_size as usize]);
    }
}

#[test]
fn a_strided_view_is_reduced_without_touching_its_neighbours() {
    let tables = on_ranks(2, |_, group| {
        let table = floats(&[1.0, 2.0, 3.0, 4.0]).view([2, 2]);
        group.all_reduce_sum(&table.select(1, 0)).unwrap();
        values(&table)
    });
    assert_eq!(tables, [[2.0, 2.0, 6.0, 4.0]; 2]);
}

#[test]
fn a_broadcast_comes_from_its_root() {
    let received = on_ranks(3, |rank, group| {
        let bytes = Tensor::from_slice(&[rank as u8, 7]);
        assert!(group.broadcast(&bytes, 3).unwrap_err().to_string().contains("root"));
        group.broadcast(&bytes, 2).unwrap();
        values(&bytes)
    });
    assert_eq!(received, [[2.0, 7.0]; 3]);
}

#[test]
fn a_rank_that_leaves_is_an_error_for_the_other() {
    let errors = on_ranks(2, |rank, group| {
        (rank == 0).then(|| group.all_reduce_sum(&floats(&[1.0])).unwrap_err().to_string())
    });
    let message = errors[0].as_deref().unwrap();
    assert!(message.contains("peer") && !message.contains("frame #"), "{message}");
}

#[test]
fn a_store_that_never_listens_is_named() {
    let (_socket, port) = bound_socket();
    let place = Rendezvous { timeout: Duration::from_millis(20), ..rendezvous(port, 1, 2) };
    let message = ProcessGroup::gloo(place).err().unwrap().to_string();
    assert!(message.contains(&format!("127.0.0.1:{port}: Connection refused")), "{message}");
}

#[test]
fn a_rank_outside_the_group_is_refused() {
    let error = ProcessGroup::gloo(rendezvous(0, 2, 2)).err().unwrap();
    assert_eq!(error.to_string(), "there is no rank 2 in a group of 2");
}

/// The shim's `getnameinfo` keeps c10d from the name server only if the linker exports it.
#[test]
fn libtorch_finds_the_shims_name_lookup_before_the_c_librarys() {
    let [first, next] = [libc::RTLD_DEFAULT, libc::RTLD_NEXT].map(|place| {
        // SAFETY: both handles are always valid, and the name is terminated.
        unsafe { libc::dlsym(place, c"getnameinfo".as_ptr()) }
    });
    assert!(!next.is_null());
    assert_ne!(first, next);
}
