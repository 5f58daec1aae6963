-- features --
-- SfM's in the tile that was built last, which a changed setting does not alter until the next build, and whether it has
-- XFeat's too.
select features, summary ? 'xfeat_points' as has_xfeat
from published_street_tile
join result on result.id = result_id
where region_id = %(region)s order by result_id desc limit 1;

-- near --
select recognizer, landmarks, result_id, summary -> 'buildings' as buildings
from published_street_tile
join result on result.id = result_id
where region_id = %(region)s
  and cameras && box(point(%(x)s - %(radius)s, %(y)s - %(radius)s), point(%(x)s + %(radius)s, %(y)s + %(radius)s))
order by cameras <-> point(%(x)s, %(y)s), recognizer
limit %(count)s;

-- some --
select recognizer, landmarks, result_id, summary -> 'buildings' as buildings
from published_street_tile
join result on result.id = result_id
where region_id = %(region)s
limit %(count)s;

-- voted --
-- Each keypoint reads the eight rows that sort beside its word, whatever the city's size. A row votes for its building
-- by how far its code stands out among them. Unpublished versions are in the index too, and are dropped at the end.
with vote as (
    select result_id, building_id, (1 - distance / (usual + 1)) ^ 4 as weight
    from unnest(string_to_array(%(words)s, ' ')::bigint[], string_to_array(%(codes)s, ' ')::bit(128)[])
        as asked (word, code)
    cross join lateral (
        select result_id, building_id, distance, avg(distance) over () as usual
        from (
            (
                select result_id, building_id, code <~> asked.code as distance from street_word
                where region_id = %(region)s and word >= asked.word order by word limit 4
            ) union all (
                select result_id, building_id, code <~> asked.code from street_word
                where region_id = %(region)s and word < asked.word order by word desc limit 4
            )
        ) beside
    ) compared
    where distance < usual
)
select result_id, recognizer, landmarks, building_id, votes
from (select result_id, building_id, sum(weight) as votes from vote group by 1, 2 order by votes desc) tally
cross join lateral (
    select recognizer, landmarks from published_street_tile
    where result_id = tally.result_id and cameras <-> point(%(x)s, %(y)s) <= %(radius)s
    limit 1 -- This keeps the join a look-up, which stops after the leading buildings.
) tile
order by votes desc
limit %(count)s;
