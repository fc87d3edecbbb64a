//! Grids that are exact, offset, cooperative or clustered.

use lastcall::{Feature, Grid, Kernel, Result, Source};
use testkit::{Case, cases};

use crate::rig::{self, Rig, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        exact_grid_has_no_spare_thread,
        offset_moves_the_ids,
        cooperative_grid_must_fit,
        clusters_must_divide_the_grid,
    ];
    let on_a_card = cases![card_gives_a_cooperative_grid_its_barrier, card_runs_groups_in_clusters];
    all.extend(on_a_card.into_iter().map(|case| case.on(&["cuda"])));
    all
}

/// Each thread marks its own element, in rows of 16.
fn marker(rig: &Rig) -> Kernel {
    let text = "KERNEL mark(GLOBAL unsigned *marks) { marks[ID(1, y) * 16 + ID(0, x)] = 1; }";
    let source = rig::source(&format!("{}{text}", rig::KERNELS));
    rig.context.build(source).unwrap().kernel("mark").unwrap()
}

/// The elements that a launch marks, which a recording of it must mark too.
fn marked(rig: &Rig, kernel: &Kernel, grid: Grid) -> Result<Vec<usize>> {
    let mut marks = [(); 2].map(|()| rig.queue.alloc_zeroed::<u32>(1 << 17).unwrap());
    let mut recorder = rig.context.new_recorder();
    // SAFETY: the kernel takes one buffer, which has room for every grid of these tests that is run.
    unsafe {
        rig.queue.launch(kernel, grid, (&mut marks[0],))?;
        recorder.launch(kernel, grid, (&mut marks[1],))?;
    }
    rig.queue.replay(&recorder.finish()?)?;
    let [launched, replayed] = marks.map(|marks| {
        let marks = rig.queue.download(&marks).unwrap();
        Vec::from_iter((0..marks.len()).filter(|&at| marks[at] == 1))
    });
    assert_eq!(launched, replayed);
    Ok(launched)
}

fn exact_grid_has_no_spare_thread() {
    let rig = Rig::new();
    let mark = marker(&rig);
    for count in [0, 257, 1000] {
        assert_eq!(marked(&rig, &mark, Grid::exact(count)).unwrap(), Vec::from_iter(0..count));
    }
    assert_eq!(marked(&rig, &mark, Grid::exact((3, 2))).unwrap(), [0, 1, 2, 16, 17, 18]);
}

fn offset_moves_the_ids() {
    let rig = Rig::new();
    let mark = marker(&rig);
    if rig.has(Feature::Offsets, || marked(&rig, &mark, Grid::exact(1).offset(1))) {
        assert_eq!(marked(&rig, &mark, Grid::exact(2).offset(5)).unwrap(), [5, 6]);
        assert_eq!(marked(&rig, &mark, Grid::exact(2).offset((1, 2))).unwrap(), [33, 34]);
        refused(marked(&rig, &mark, Grid::exact(2).offset(usize::MAX)), &["overflow"]);
    }
}

fn cooperative_grid_must_fit() {
    let rig = Rig::new();
    let mark = marker(&rig);
    let launch = |groups: u32| marked(&rig, &mark, Grid::groups(groups, 2).cooperative());
    if rig.has(Feature::Cooperative, || launch(1)) {
        let most = mark.occupancy(2, 0).unwrap() * rig.context.device().compute_units();
        assert_eq!(launch(most).unwrap().len(), 2 * most as usize);
        refused(launch(most + 1), &["must fit", "occupancy"]);
        rig.assert_usable();
    }
}

fn clusters_must_divide_the_grid() {
    let rig = Rig::new();
    let mark = marker(&rig);
    let launch = |cluster: u32| marked(&rig, &mark, Grid::groups(64, 2).clusters(cluster));
    if rig.has(Feature::Clusters, || launch(2)) {
        assert_eq!(launch(4).unwrap().len(), 128);
        refused(launch(3), &["do not divide"]);
        refused(launch(0), &["do not divide"]);
        refused(launch(64), &["no cluster of that size"]);
        rig.assert_usable();
    }
}

/// What a kernel's `value` is in a grid. The stand-in cannot show that an attribute took effect.
fn seen(registers: [&str; 2], value: &str, grid: Grid) -> Vec<usize> {
    let [a, b] = registers;
    let text = format!(
        r#"extern "C" __global__ void see(unsigned *marks) {{
            unsigned a, b;
            asm("mov.u32 %0, %%{a};" : "=r"(a));
            asm("mov.u32 %0, %%{b};" : "=r"(b));
            marks[{value}] = 1;
        }}"#
    );
    let rig = Rig::new();
    let see = rig.context.build(Source::new().cuda_c(text)).unwrap().kernel("see").unwrap();
    marked(&rig, &see, grid).unwrap()
}

/// The driver puts the address of the grid's barrier in these two registers.
fn card_gives_a_cooperative_grid_its_barrier() {
    let grid = Grid::groups(4, 1).cooperative();
    assert_eq!(seen(["envreg1", "envreg2"], "(a | b) != 0", grid), [1]);
}

fn card_runs_groups_in_clusters() {
    let grid = Grid::groups(4, 1).clusters(2);
    assert_eq!(seen(["cluster_nctarank", "cluster_ctarank"], "a * 10 + b", grid), [20, 21]);
}
