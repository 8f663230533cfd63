"""Plane frames and trusses."""

from anastruct import SystemElements

from benchmarks.packages.calls import at


def portal(stiffness, load):
    frame = SystemElements(EA=15000, EI=5000)
    frame.add_element([[0, 0], [0, 5]], EI=stiffness[0])
    frame.add_element([[0, 5], [5, 5]], EI=stiffness[1])
    frame.add_element([[5, 5], [5, 0]], EI=stiffness[2])
    frame.add_support_fixed(1)
    frame.add_support_hinged(4)
    frame.point_load(2, Fx=load[0])
    frame.q_load(load[1], 2)
    frame.solve()
    return frame


@at([4000, 6000, 5000])
def sway(stiffness):
    return portal(stiffness, (30, -10)).get_node_displacements(2)["ux"]


@at([30, -10])
def reaction(load):
    return portal((4000, 6000, 5000), load).get_node_results_system(1)["Tz"] ** 2


@at([1e4, 2e4, 1.5e4])
def truss(stiffness):
    bars = SystemElements()
    for ends, value in zip(([[0, 0], [4, 0]], [[0, 0], [2, 2]], [[2, 2], [4, 0]]), stiffness):
        bars.add_truss_element(ends, EA=value)
    bars.add_support_hinged(1)
    bars.add_support_roll(2)
    bars.point_load(3, Fy=-20)
    bars.solve()
    return bars.get_node_displacements(3)["uy"]
