//! The memory of dropped buffers serves the next allocations.

use lastcall::testing::LeakTest;
use lastcall::{Error, Limit, Runtime};
use testkit::{Case, DoorLog, case, cases};

use crate::rig::{self, Hold, Rig, refused};

const SIZE: usize = 4096;

pub fn all() -> Vec<Case> {
    let mut all = cases![
        block_is_reused_and_shows_no_old_data,
        cache_is_bounded_and_turns_to_the_sizes_in_use,
        collect_and_a_lower_limit_empty_it,
        blocks_go_with_their_context_and_are_no_leak,
        lent_buffer_is_not_kept,
    ];
    all.extend([
        case!(block_that_another_queue_uses_is_not_reused).on(rig::WITH_DAMS),
        case!(reused_block_orders_another_queue_after_its_old_use).on(rig::WITH_DAMS),
        case!(failing_allocation_empties_the_caches_of_other_runtimes).on(&["standin"]),
        case!(setting_turns_it_off).on(&["standin"]).env("LASTCALL_CACHE", " OFF "),
        case!(setting_is_in_mebibytes).on(&["standin"]).env("LASTCALL_CACHE", "3"),
        case!(bad_setting_is_an_error)
            .on(&["standin"])
            .env("LASTCALL_CACHE", "1.5G")
            .without_door_check(),
    ]);
    all
}

/// How many blocks the driver has allocated, and how many of them it has back.
fn blocks() -> (usize, usize) {
    let log = DoorLog::current();
    let count = |objects: Vec<&str>| objects.iter().filter(|it| it.starts_with("memory")).count();
    (count(log.created()), count(log.released()))
}

fn cached(rig: &Rig) -> usize {
    rig.context.cached_bytes().unwrap()
}

fn block_is_reused_and_shows_no_old_data() {
    let rig = Rig::new();
    for len in [SIZE, SIZE - 1, SIZE - 500] {
        let mut data = rig.queue.alloc_zeroed::<u8>(len).unwrap();
        assert_eq!(cached(&rig), 0);
        assert_eq!(rig.queue.download(&data).unwrap(), vec![0; len]);
        rig.queue.fill(&mut data, 0xff).unwrap();
        drop(data);
        assert_eq!(cached(&rig), SIZE);
    }
    assert_eq!(blocks(), (1, 0));
    assert!(rig.runtime.snapshot().nodes().iter().all(|node| node.kind() != "buffer"));
}

fn cache_is_bounded_and_turns_to_the_sizes_in_use() {
    let rig = Rig::new();
    rig.context.set_limit(Limit::CacheBytes, 4 * SIZE).unwrap();
    drop(rig.queue.alloc_uninit::<u8>(5 * SIZE).unwrap());
    assert_eq!(cached(&rig), 0);
    drop([(); 6].map(|()| rig.queue.alloc_uninit::<u8>(SIZE).unwrap()));
    assert_eq!(cached(&rig), 4 * SIZE);

    for _ in 0..4 {
        drop(rig.queue.alloc_uninit::<u8>(3 * SIZE).unwrap());
    }
    assert_eq!(cached(&rig), 3 * SIZE);
    rig.assert_clean_shutdown();
}

fn collect_and_a_lower_limit_empty_it() {
    let rig = Rig::new();
    drop(rig.queue.alloc_zeroed::<u8>(SIZE).unwrap());
    assert!(rig.runtime.collect());
    assert_eq!((cached(&rig), blocks()), (0, (1, 1)));

    drop(rig.queue.alloc_zeroed::<u8>(SIZE).unwrap());
    rig.context.set_limit(Limit::CacheBytes, SIZE).unwrap();
    assert_eq!(cached(&rig), SIZE);
    rig.context.set_limit(Limit::CacheBytes, SIZE - 1).unwrap();
    assert_eq!(cached(&rig), 0);
}

fn blocks_go_with_their_context_and_are_no_leak() {
    LeakTest::new().run(|runtime| {
        let rig = Rig::in_runtime(runtime.clone());
        drop(rig.queue.alloc_zeroed::<u8>(SIZE)?);
        assert_eq!(cached(&rig), SIZE);
        Ok(())
    });
    assert_eq!(blocks(), (1, 1));
}

fn lent_buffer_is_not_kept() {
    let rig = Rig::new();
    let lender = rig.context.new_queue().unwrap();
    let data = rig.queue.alloc_zeroed::<u8>(SIZE).unwrap();
    drop(data.raw(&lender).unwrap());
    drop(data);
    assert_eq!(cached(&rig), 0);
}

fn block_that_another_queue_uses_is_not_reused() {
    let rig = Rig::new();
    let second = rig.context.new_queue().unwrap();
    let old = rig.queue.upload(&[1u8; SIZE]).unwrap();
    let mut copy = second.alloc_zeroed(SIZE).unwrap();
    let hold = Hold::new(&rig.context);
    hold.block(&second);
    second.copy(&old, &mut copy).unwrap();
    drop(old);

    let new = rig.queue.upload(&[2u8; SIZE]).unwrap();
    hold.assert_holds();
    drop(hold);
    assert_eq!(second.download(&copy).unwrap(), [1; SIZE]);
    let before = cached(&rig);
    let _reused = rig.queue.alloc_uninit::<u8>(SIZE).unwrap();
    assert_eq!(cached(&rig), before - SIZE);
    assert_eq!(rig.queue.download(&new).unwrap(), [2; SIZE]);
}

fn reused_block_orders_another_queue_after_its_old_use() {
    let rig = Rig::new();
    let second = rig.context.new_queue().unwrap();
    let [old, mut copy] = [1u8, 0].map(|value| rig.queue.upload(&[value; SIZE]).unwrap());
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    rig.queue.copy(&old, &mut copy).unwrap();
    drop(old);

    let mut new = rig.queue.alloc_uninit::<u8>(SIZE).unwrap();
    second.fill(&mut new, 2).unwrap();
    let filled = second.record().unwrap();
    assert!(!filled.wait_timeout(std::time::Duration::from_millis(50)).unwrap());
    drop(hold);
    assert_eq!(rig.queue.download(&copy).unwrap(), [1; SIZE]);
}

fn failing_allocation_empties_the_caches_of_other_runtimes() {
    let (hoarder, rig) = (Rig::new(), Rig::new());
    let most = rig.context.device().memory() as usize / 4 * 3;
    hoarder.context.set_limit(Limit::CacheBytes, usize::MAX).unwrap();
    drop(hoarder.queue.alloc_uninit::<u8>(most).unwrap());
    assert_eq!(cached(&hoarder), most);
    rig.queue.alloc_uninit::<u8>(most).unwrap();
    assert_eq!(cached(&hoarder), 0);
}

fn setting_turns_it_off() {
    let rig = Rig::new();
    drop(rig.queue.alloc_uninit::<u8>(1).unwrap());
    assert_eq!((cached(&rig), blocks()), (0, (1, 1)));
}

fn setting_is_in_mebibytes() {
    assert_eq!(Rig::new().context.limit(Limit::CacheBytes).unwrap(), 3 << 20);
}

fn bad_setting_is_an_error() {
    let opened = Runtime::new().default_device().unwrap().open();
    let error = refused(opened, &["LASTCALL_CACHE", "1.5G", "MiB"]);
    assert!(matches!(error, Error::InvalidSetting { .. }));
}
