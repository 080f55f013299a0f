//! Parts a list into groups of a limited weight.

/// Keeps the order. A group weighs no more than `most`, unless it has only one item.
pub fn grouped<T>(
    items: impl IntoIterator<Item = T>,
    most: usize,
    weigh: impl Fn(&T) -> usize,
) -> Vec<Vec<T>> {
    let mut groups = Vec::<Vec<T>>::new();
    let mut weight = 0;
    for item in items {
        let own = weigh(&item);
        weight += own;
        match groups.last_mut() {
            Some(group) if weight <= most => group.push(item),
            _ => {
                groups.push(vec![item]);
                weight = own;
            }
        }
    }
    groups
}
