-- Each part selects the items of some kinds, and `position` orders those of one kind. The statuses of entries are those
-- of the view asset_matches, which takes too long to work out for a whole city.

-- page --
{shared}
select kind, position, id, class as name, st_x(geom) as lon, st_y(geom) as lat
from ({part}) item (kind, position, id, class, geom)
where kind = %(kind)s and position > %(after)s
order by position
limit %(limit)s;

-- counts --
{shared}
select kind, count(*) from ({part}) item (kind) group by kind;

-- shared --
-- `not in` is hashed, so that it stays fast however many decisions have come since the table was analyzed.
with entry as not materialized (
    select id, class, geom from asset
    where region_id = %(region)s and register = 'own'
      and id not in (select asset_id from standing_decision where region_id = %(region)s)
), unpaired as not materialized (
    select id, class, geom, confidence from object
    where region_id = %(region)s and status = 'present' and not exists (select from verdict where object_id = object.id)
      and not exists (select from pairing where object_id = object.id and register = 'own')
), unseen as not materialized (
    select asset_id
    from pairing
    join asset_visibility using (asset_id)
    join object on object.id = object_id
    where pairing.status <> 'other_class' and not has_detections and looked_at > last_seen + interval '30 days'
      and not exists (select from review where applies_to = object.id and in_force and reviewed_at > looked_at)
)

-- without_object --
select status, entry.id, 3 * entry.id, class, geom
from entry
join asset_visibility on asset_id = entry.id
where status in ('missing', 'unverified') and not exists (select from pairing where asset_id = entry.id)

-- disagreeing --
select status, entry.id, 3 * entry.id, class, geom
from entry
join pairing on asset_id = entry.id
where status in ('other_class', 'displaced', 'uncertain')
  and not exists (select from unseen where asset_id = pairing.asset_id offset 0)

-- not_seen_again --
select 'not_seen_again', entry.id, 3 * entry.id, class, geom
from entry
join unseen on asset_id = entry.id

-- changes --
-- A review of the object itself, if it came later, settles its changes too.
select change, id, id, class, geom
from public.object_changes changed
where region = %(name)s and change in ('gone', 'moved', 'appeared')
  and not exists (
      select from review
      where applies_to = changed.object_id and in_force and case
          when change_id is null then part_of is null and action <> 'annotate' and reviewed_at > built_at
          else change_id = changed.id
      end
  )

-- doubtful --
select 'doubtful', round(100 * confidence)::bigint * 1000000000000 + id, id, class, geom
from unpaired
where confidence < %(doubtful)s

-- unregistered --
select 'unregistered', id, id, class, geom
from unpaired
where confidence >= %(doubtful)s and class = any(array(select distinct class from asset where region_id = %(region)s and register = 'own'))
