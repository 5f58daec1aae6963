-- plan --
-- The model looks only for the classes that no source has searched a photo for. `classes` is absent if that is all.
-- It skips a photo if the region's own head takes its place for all of them.
with unlabelled as (
    select image.*, classes
    from nearby_image image
    cross join lateral (
        select array_agg(class) as classes
        from inspection, unnest(classes) as class
        where image_id = image.id and inspection.source_id is not null and class = any(%(classes)s::text[])
    ) labelled
    where blob is not null and %(detector)s <> 'none'
      and not classes || (
          select coalesce(array_agg(class), '{}')
          from unit join result on result.id = unit.result_id, jsonb_array_elements_text(summary -> 'replaces') class
          where region_id = %(region)s and stage = 'learn'
      ) @> %(needed_classes)s::text[]
), repeated as (
    -- A photo adds no view if SfM puts an earlier one of its pass and its tile in the same cell, facing the same way.
    select image.id, row_number() over (
        partition by
            pose.result_id, sequence, classes, width, height, floor(extract(epoch from captured_at) / 600),
            floor(pose.x / nullif(%(detect_spacing_m)s::float8, 0)), floor(pose.y / nullif(%(detect_spacing_m)s::float8, 0)),
            floor(pose.heading / 20), round(pose.pitch / 20)
        order by captured_at, uid collate "C"
    ) > 1 as is_repeat
    from unlabelled image
    cross join lateral (select * from owned_pose where image_id = image.id and is_current offset 0) pose
    where %(detect_spacing_m)s::float8 > 0
)
select id as image_id,
    jsonb_strip_nulls(jsonb_build_object(
        'pixels', md5(blob || case when camera_model = 'EQUIRECTANGULAR' then camera_params::text else '' end),
        'classes', (select jsonb_agg(class) from unnest(%(classes)s::text[]) as class where class <> all(classes))
    )) as inputs
from unlabelled
left join repeated using (id)
where is_repeat is not true;

-- latest_summary --
select summary
from unit
join result on result.id = unit.result_id
where region_id = %(region)s and stage = 'detect' and wanted = built_from
limit 1;
