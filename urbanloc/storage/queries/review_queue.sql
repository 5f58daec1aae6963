-- items --
-- All that waits for a person. A condition on `kind` leaves one branch, which is read in the order of `position`.
-- The statuses are those of the view asset_matches, which takes too long to work out for a whole city.
with entry as not materialized (
    select id, class, geom from asset
    where region_id = %(region)s and register = 'own'
      and not exists (select from standing_decision where asset_id = asset.id)
), unreviewed as not materialized (
    select id, class, geom, confidence from object
    where region_id = %(region)s and status = 'present' and not exists (select from verdict where object_id = object.id)
), unseen as not materialized (
    select asset_id
    from pairing
    join asset_visibility using (asset_id)
    join object on object.id = object_id
    where pairing.status <> 'other_class' and not has_detections and looked_at > last_seen + interval '30 days'
      and not exists (select from review where applies_to = object.id and in_force and reviewed_at > looked_at)
)
select status as kind, entry.id as position, 3 * entry.id as id, class, geom
from entry
join asset_visibility on asset_id = entry.id
where status in ('missing', 'unverified') and not exists (select from pairing where asset_id = entry.id)
union all
select status, entry.id, 3 * entry.id, class, geom
from entry
join pairing on asset_id = entry.id
where status in ('other_class', 'displaced', 'uncertain')
  and not exists (select from unseen where asset_id = entry.id offset 0)
union all
select 'not_seen_again', entry.id, 3 * entry.id, class, geom from entry join unseen on asset_id = entry.id
union all
select change, id, id, class, geom
from public.object_changes changed
where region = %(name)s and change in ('gone', 'moved', 'appeared')
  and not exists (
      select from review
      where applies_to = changed.object_id and in_force
        and (change_id = changed.id or change_id is null and part_of is null and action <> 'annotate' and reviewed_at > built_at)
  )
union all
select 'doubtful', round(100 * confidence)::bigint * 1000000000000 + id, id, class, geom
from unreviewed
where confidence < %(doubtful)s
  and not exists (select from pairing where object_id = unreviewed.id and register = 'own')
union all
select 'unregistered', id, id, class, geom
from unreviewed
where confidence >= %(doubtful)s
  and class = any(array(select distinct class from asset where region_id = %(region)s and register = 'own'))
  and not exists (select from pairing where object_id = unreviewed.id and register = 'own')

-- page --
select kind, position, id, class as name, st_x(geom) as lon, st_y(geom) as lat
from ({items}) item
where kind = %(kind)s and position > %(after)s
order by position
limit %(limit)s;

-- counts --
select kind, count(*) from ({items}) item group by kind;
