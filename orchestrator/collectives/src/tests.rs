use std::os::fd::{AsRawFd, OwnedFd};
use std::thread;
use std::time::Duration;

use crate::{Buckets, Collectives, Order, ProcessGroup, Rendezvous, SharedGroup, Store};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn, bind, getsockname, socket};
use orchestrator_torch_ext::gradients;
use tch::{Kind, Tensor};

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_slice(values)
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_kind(Kind::Double).reshape([-1]).try_into().unwrap()
}

fn sum(group: &dyn Collectives, tensor: &Tensor) -> crate::Result<()> {
    group.sum(&tensor.view([1, tensor.numel() as i64]), None)
}

fn rendezvous(port: u16, rank: u32, world_size: u32) -> Rendezvous<'static> {
    let (host, address) = ("127.0.0.1", "127.0.0.1");
    Rendezvous {
        host,
        port,
        listener: None,
        prefix: "",
        rank,
        world_size,
        address,
        timeout: Duration::MAX,
    }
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
            scope.spawn(move || {
                work(rank, ProcessGroup::gloo(&mut Store::open(place).unwrap()).unwrap())
            })
        };
        let ranks: Vec<_> = (0..world_size).rev().map(start).collect();
        ranks.into_iter().rev().map(|rank| rank.join().unwrap()).collect()
    })
}

/// The same through Gloo and through shared memory.
fn on_both<R: Send>(
    world_size: u32,
    work: impl Fn(u32, &dyn Collectives) -> R + Sync,
) -> [Vec<R>; 2] {
    [on_ranks(world_size, |rank, group| work(rank, &group)), in_memory(world_size, &work)]
}

fn in_memory<R: Send>(world_size: u32, work: impl Fn(u32, &dyn Collectives) -> R + Sync) -> Vec<R> {
    let (file, work) = (&tempfile::tempfile().unwrap(), &work);
    thread::scope(|scope| {
        let start = |rank| {
            scope.spawn(move || work(rank, &SharedGroup::join(file, rank, world_size).unwrap()))
        };
        let ranks: Vec<_> = (0..world_size).map(start).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[test]
fn ranks_in_unlike_collectives_get_an_error_and_no_sum() {
    type Call = fn(&dyn Collectives) -> crate::Result<()>;
    let longer: Call = |group| sum(group, &floats(&[1.0, 2.0]));
    let other: Call = |group| group.broadcast(&floats(&[1.0]), 0);
    for odd in [longer, other] {
        let outcomes = in_memory(2, |rank, group| match rank {
            0 => sum(group, &floats(&[1.0])),
            _ => odd(group),
        });
        assert!(
            outcomes
                .into_iter()
                .all(|each| each.unwrap_err().to_string().contains("another collective"))
        );
    }
}

#[test]
fn a_sum_keeps_its_order_at_any_length() {
    // ((1e8 + 1) - 1e8) + (3 + 0.5): the 1 is lost to rounding, and nothing else is. The middle rank
    // has two terms, and the others' second rows count for nothing.
    let terms = [[1e8f32, 77.0], [1.0, -1e8], [3.5, 77.0]];
    let term = |rank, row| Order::Term { rank, row };
    let plus = |a, b| Order::Sum(Box::new([a, b]));
    let order = plus(plus(plus(term(0, 0), term(1, 0)), term(1, 1)), term(2, 0));
    for length in [3, 10_008, 300_003] {
        let sums = on_both(3, |rank, group| {
            let ramp = Tensor::arange(length, tch::kind::FLOAT_CPU) * f64::from(rank + 1);
            let ramp = Tensor::stack(&[&ramp, &ramp], 0);
            let ordered = floats(&terms[rank as usize]).unsqueeze(1).repeat([1, length]);
            for terms in [&ramp, &ordered] {
                group.sum(terms, Some(&order)).unwrap();
            }
            (values(&ramp.get(0)), values(&ordered.get(0)))
        });
        let ramp: Vec<_> = (0..length).map(|index| index as f64 * 8.0).collect();
        let expected = (ramp, vec![3.5; length as usize]);
        assert!(sums.iter().flatten().all(|sums| *sums == expected));
    }
}

#[test]
fn bytes_of_any_lengths_are_gathered_to_all_or_only_to_rank_0() {
    let lengths = [2, 0, 600_000];
    let all = [vec![1; 2], vec![3; 600_000]].concat();
    for to_all in [true, false] {
        let gathered = on_both(3, |rank, group| {
            group.gather(&vec![rank as u8 + 1; lengths[rank as usize]], &lengths, to_all).unwrap()
        });
        let others = if to_all { &all[..] } else { &[] };
        assert!(gathered.iter().all(|ranks| *ranks == [&all[..], others, others]));
    }
}

#[test]
fn buckets_start_during_backward_and_a_rank_without_one_still_joins() {
    let ranks = on_ranks(3, |rank, group| {
        let parameters = [5.0, 3.0, 2.0].map(|value| floats(&[value]).set_requires_grad(true));
        let flat = floats(&[9.0; 3]);
        let spans: Vec<_> = (0..3).map(|index| flat.narrow(0, index, 1)).collect();
        let places: Vec<_> = spans.iter().zip(0..).collect();
        let rows: Vec<_> = spans.iter().map(|span| span.unsqueeze(0)).collect();
        let buckets = Buckets::new(&group, &rows, &places, &parameters, None).unwrap();
        let rounds = (0..2).map(|_| {
            let [a, b, c] = &parameters;
            let earlier = [Some(floats(&[100.0])), None, None];
            let backward = |loss| {
                buckets.overlap(&earlier, || gradients(&loss, &parameters, false)).unwrap().1
            };
            let started = match rank {
                0 => backward(a * b * c),
                // The second bucket holds the third back.
                1 => backward(a * c),
                _ => 0,
            };
            buckets.start_rest([None, None, None]).and_then(|()| buckets.wait()).unwrap();
            (started, values(&flat))
        });
        rounds.collect::<Vec<_>>()
    });
    let sums = vec![106.0 + 102.0, 10.0, 15.0 + 5.0];
    assert_eq!(ranks, [3, 1, 0].map(|started| vec![(started, sums.clone()); 2]));
}

#[test]
fn every_rank_gets_the_sum() {
    for (world_size, total) in [(1, 1.0), (2, 3.0), (3, 6.0)] {
        let sums = on_both(world_size, |rank, group| {
            let single = floats(&[rank as f32 + 1.0, 1.0]);
            let double = Tensor::from(f64::from(rank) + 1.0);
            for tensor in [&single, &double, &floats(&[])] {
                sum(group, tensor).unwrap();
            }
            [values(&single), values(&double)].concat()
        });
        assert_eq!(sums.concat(), vec![[total, world_size.into(), total]; 2 * world_size as usize]);
    }
}

#[test]
fn a_strided_view_is_broadcast_without_touching_its_neighbours() {
    let tables = on_both(2, |rank, group| {
        let table = floats(&[1.0, 2.0, 3.0, 4.0]).view([2, 2]) * f64::from(rank + 1);
        group.broadcast(&table.select(1, 0), 1).unwrap();
        values(&table)
    });
    assert_eq!(tables.concat(), [[2.0, 2.0, 6.0, 4.0], [2.0, 4.0, 6.0, 8.0]].repeat(2));
}

#[test]
fn a_broadcast_comes_from_its_root() {
    let received = on_both(3, |rank, group| {
        let bytes = Tensor::from_slice(&[rank as u8, 7]);
        assert!(group.broadcast(&bytes, 3).unwrap_err().to_string().contains("root"));
        group.broadcast(&bytes, 2).unwrap();
        values(&bytes)
    });
    assert_eq!(received.concat(), [[2.0, 7.0]; 6]);
}

#[test]
fn a_rank_that_leaves_is_an_error_for_the_other() {
    let errors = on_both(2, |rank, group| {
        (rank == 0).then(|| sum(group, &floats(&[1.0])).unwrap_err().to_string())
    });
    for message in errors.iter().map(|ranks| ranks[0].as_deref().unwrap()) {
        assert!(message.contains("peer") && !message.contains("frame #"), "{message}");
    }
}

#[test]
fn a_store_that_never_listens_is_named() {
    let (_socket, port) = bound_socket();
    let place = Rendezvous { timeout: Duration::from_millis(20), ..rendezvous(port, 1, 2) };
    let message = Store::open(place).err().unwrap().to_string();
    assert!(message.contains(&format!("127.0.0.1:{port}: Connection refused")), "{message}");
}

#[test]
fn a_rank_outside_the_group_is_refused() {
    let error = Store::open(rendezvous(0, 2, 2)).err().unwrap();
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
