-- entry --
-- `x` and `y` are its place on the map, which the offset of its street is added to.
select
    asset.id, matched.status, matched.object_id, asset.class as kind, asset.label,
    asset.x + coalesce(east_m, 0) as x, asset.y + coalesce(north_m, 0) as y
from asset
left join asset_shift on asset_shift.asset_id = asset.id
cross join lateral (
    select status, object_id from public.asset_matches where id = 3 * asset.id and status <> 'unregistered' offset 0
) matched
where 3 * asset.id = %(entry)s and region_id = %(region)s;

-- retire --
-- Returns the reviews that came of them, unless the entry has had another object since.
with standing as (
    select id from standing_decision where asset_id = %(asset)s
), retired as (
    update decision set in_force = false
    where id in (select id from entry_decision where asset_id = %(asset)s)
    returning id, review_id
)
select review_id from retired join standing using (id) join review on review.id = review_id where review.in_force;

-- add --
insert into decision (region_id, register, uid, class, x, y, object_id, review_id, decision, reviewer, note, in_force)
select
    region_id, asset.register, uid, class, x, y, object_id, %(review)s, %(decision)s, %(reviewer)s, %(note)s,
    %(decision)s <> 'undecided'
from asset
left join pairing on asset_id = asset.id
where asset.id = %(asset)s;

-- change --
select
    object_id, kind, array(select id from review where change_id = change.id and in_force) as earlier
from change
where id = %(change)s and region_id = %(region)s and kind in ('appeared', 'moved', 'gone');
