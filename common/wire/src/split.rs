//! Splits a list into groups of limited weight.

/// Splits `items` into groups, and keeps their order. A group weighs at most `max_weight`, unless
/// it has only one item.
pub fn split_by_weight<T>(
    items: impl IntoIterator<Item = T>,
    max_weight: usize,
    weigh: impl Fn(&T) -> usize,
) -> Vec<Vec<T>> {
    let mut groups = Vec::<Vec<T>>::new();
    let mut group_weight = 0;
    for item in items {
        let item_weight = weigh(&item);
        group_weight += item_weight;
        match groups.last_mut() {
            Some(group) if group_weight <= max_weight => group.push(item),
            _ => {
                groups.push(vec![item]);
                group_weight = item_weight;
            }
        }
    }
    groups
}
